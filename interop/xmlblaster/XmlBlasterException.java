package org.xmlBlaster.util;

/** A stand-in with the serial form of xmlBlaster's class. */
public final class XmlBlasterException extends Exception {
  private static final long serialVersionUID = 0xf27c635975c1c7e7L;
  public final String errorCodeStr;

  public XmlBlasterException(String code) {
    super("no");
    errorCodeStr = code;
  }
}
