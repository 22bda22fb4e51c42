<?xml version='1.0'?>
<methodCall>
<methodName>authenticate.login</methodName>
<params>
<param>
<value><string>python</string></value>
</param>
<param>
<value><string>secret</string></value>
</param>
<param>
<value><string>&lt;qos&gt;&lt;callback type='XMLRPC' sessionId='cb-secret'&gt;http://127.0.0.1:34081/RPC2&lt;/callback&gt;&lt;/qos&gt;</string></value>
</param>
<param>
<value><string></string></value>
</param>
</params>
</methodCall>