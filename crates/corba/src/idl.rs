//! The repository ids and exceptions of `CosEventComm` and `CosEventChannelAdmin`.

use bellwire_giop::Exception;

pub(crate) const EVENT_CHANNEL: &str = "IDL:omg.org/CosEventChannelAdmin/EventChannel:1.0";
pub(crate) const CONSUMER_ADMIN: &str = "IDL:omg.org/CosEventChannelAdmin/ConsumerAdmin:1.0";
pub(crate) const SUPPLIER_ADMIN: &str = "IDL:omg.org/CosEventChannelAdmin/SupplierAdmin:1.0";
pub(crate) const PROXY_PUSH_CONSUMER: &str = "IDL:omg.org/CosEventChannelAdmin/ProxyPushConsumer:1.0";
pub(crate) const PROXY_PUSH_SUPPLIER: &str = "IDL:omg.org/CosEventChannelAdmin/ProxyPushSupplier:1.0";
pub(crate) const PUSH_CONSUMER: &str = "IDL:omg.org/CosEventComm/PushConsumer:1.0";
pub(crate) const PUSH_SUPPLIER: &str = "IDL:omg.org/CosEventComm/PushSupplier:1.0";

pub(crate) const ALREADY_CONNECTED: Exception =
    Exception::user("IDL:omg.org/CosEventChannelAdmin/AlreadyConnected:1.0");
pub(crate) const DISCONNECTED: Exception = Exception::user("IDL:omg.org/CosEventComm/Disconnected:1.0");

pub(crate) const BAD_OPERATION: Exception = Exception::system("BAD_OPERATION");
pub(crate) const OBJECT_NOT_EXIST: Exception = Exception::system("OBJECT_NOT_EXIST");
