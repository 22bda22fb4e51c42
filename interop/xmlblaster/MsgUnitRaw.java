package org.xmlBlaster.util;

/** A stand-in with the serial form of xmlBlaster's class. */
public final class MsgUnitRaw implements java.io.Serializable {
  private static final long serialVersionUID = 0xfee16104d9a346edL;
  public byte[] content;
  public byte[] key;
  public byte[] qos;
}
