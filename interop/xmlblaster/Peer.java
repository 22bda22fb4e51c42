package org.xmlBlaster.protocol.rmi;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.rmi.Naming;
import java.rmi.Remote;
import java.rmi.RemoteException;
import java.rmi.registry.LocateRegistry;
import java.rmi.server.UnicastRemoteObject;
import org.xmlBlaster.util.MsgUnitRaw;
import org.xmlBlaster.util.XmlBlasterException;

interface I_AuthServer extends Remote {
  String connect(String qos) throws RemoteException, XmlBlasterException;

  void disconnect(String session, String qos) throws RemoteException, XmlBlasterException;
}

interface I_XmlBlaster extends Remote {
  String subscribe(String session, String key, String qos) throws RemoteException, XmlBlasterException;

  String[] unSubscribe(String session, String key, String qos) throws RemoteException, XmlBlasterException;

  String[] erase(String session, String key, String qos) throws RemoteException, XmlBlasterException;

  MsgUnitRaw[] get(String session, String key, String qos) throws RemoteException, XmlBlasterException;

  String publish(String session, MsgUnitRaw unit) throws RemoteException, XmlBlasterException;

  String[] publishArr(String session, MsgUnitRaw[] units) throws RemoteException, XmlBlasterException;

  void publishOneway(String session, MsgUnitRaw[] units) throws RemoteException;

  String ping(String qos) throws RemoteException;
}

interface I_XmlBlasterCallback extends Remote {
  String[] update(String session, MsgUnitRaw[] units) throws RemoteException, XmlBlasterException;

  String ping(String qos) throws RemoteException;
}

/**
 * A callback on the JDK's RMI, and a client: Peer COUNT [BROKER_REGISTRY]. It prints the callback's
 * address and then each update's content, and dies when it is offered more than COUNT.
 */
public final class Peer implements I_XmlBlasterCallback {
  private static final Peer CALLBACK = new Peer();
  private static final String KEY = "<key oid='rmi'/>";
  private static int lastPort;
  private int left;

  @Override
  public String[] update(String session, MsgUnitRaw[] units) throws XmlBlasterException {
    for (MsgUnitRaw unit : units) {
      String content = new String(unit.content, UTF_8);
      if (content.equals("refuse")) throw new XmlBlasterException("user.update.error");
      if (left-- == 0 || !session.equals("cb-secret")) Runtime.getRuntime().halt(0);
      System.out.println(content);
    }
    return new String[units.length];
  }

  @Override
  public String ping(String qos) {
    return "";
  }

  private static ServerSocket listen(int port) throws IOException {
    ServerSocket socket = new ServerSocket(port, 0, InetAddress.getLoopbackAddress());
    lastPort = socket.getLocalPort();
    return socket;
  }

  private static MsgUnitRaw[] units(String content) {
    MsgUnitRaw unit = new MsgUnitRaw();
    unit.key = KEY.getBytes(UTF_8);
    unit.content = content.getBytes(UTF_8);
    return new MsgUnitRaw[] {unit};
  }

  private static void use(String registry, String address) throws Exception {
    I_AuthServer auth = (I_AuthServer) Naming.lookup(registry + "/I_AuthServer");
    I_XmlBlaster broker = (I_XmlBlaster) Naming.lookup(registry + "/I_XmlBlaster");
    String welcome = auth.connect("<qos><callback type='RMI' sessionId='cb-secret'>" + address + "</callback></qos>");
    String session = welcome.replaceFirst(".*<session [^>]*sessionId='(.*?)'.*", "$1");
    broker.subscribe(session, KEY, "");
    broker.publish(session, units("one")[0]);
    broker.publishOneway(session, units("two"));
    System.err.println("published " + broker.publishArr(session, units("three")).length + " " + broker.ping(""));
    String other = auth.connect("").replaceFirst(".*<session [^>]*sessionId='(.*?)'.*", "$1");
    System.err.println("got " + broker.get(other, KEY, "<qos><history numEntries='-1'/></qos>").length);
    System.err.println("unsubscribed " + broker.unSubscribe(session, KEY, "").length);
    System.err.println("erased " + broker.erase(other, KEY, "").length);
    auth.disconnect(other, "");
    try {
      broker.get(other, KEY, "");
    } catch (XmlBlasterException error) {
      System.err.println(error.errorCodeStr);
    }
  }

  public static void main(String[] arguments) throws Exception {
    System.setProperty("java.rmi.server.hostname", "127.0.0.1");
    CALLBACK.left = Integer.parseInt(arguments[0]);
    if (arguments.length == 1) LocateRegistry.createRegistry(0, null, Peer::listen);
    String registry = arguments.length > 1 ? arguments[1] : "rmi://127.0.0.1:" + lastPort;
    String address = registry + "/I_XmlBlasterCallback/peer";
    Naming.rebind(address, UnicastRemoteObject.exportObject(CALLBACK, 0, null, Peer::listen));
    System.out.println(address);
    if (arguments.length > 1) use(registry, address);
  }
}
