//! The repository ids and exceptions of event channels.

use std::borrow::Cow;

use bellwire_giop::{Completion, Exception, SystemException};

pub(crate) const EVENT_CHANNEL: &str = "IDL:omg.org/CosEventChannelAdmin/EventChannel:1.0";
pub(crate) const CONSUMER_ADMIN: &str = "IDL:omg.org/CosEventChannelAdmin/ConsumerAdmin:1.0";
pub(crate) const SUPPLIER_ADMIN: &str = "IDL:omg.org/CosEventChannelAdmin/SupplierAdmin:1.0";
pub(crate) const PROXY_PUSH_CONSUMER: &str = "IDL:omg.org/CosEventChannelAdmin/ProxyPushConsumer:1.0";
pub(crate) const PROXY_PUSH_SUPPLIER: &str = "IDL:omg.org/CosEventChannelAdmin/ProxyPushSupplier:1.0";
pub(crate) const PUSH_CONSUMER: &str = "IDL:omg.org/CosEventComm/PushConsumer:1.0";
pub(crate) const PUSH_SUPPLIER: &str = "IDL:omg.org/CosEventComm/PushSupplier:1.0";
pub(crate) const PROXY_PULL_CONSUMER: &str = "IDL:omg.org/CosEventChannelAdmin/ProxyPullConsumer:1.0";
pub(crate) const PROXY_PULL_SUPPLIER: &str = "IDL:omg.org/CosEventChannelAdmin/ProxyPullSupplier:1.0";
pub(crate) const PULL_CONSUMER: &str = "IDL:omg.org/CosEventComm/PullConsumer:1.0";
pub(crate) const PULL_SUPPLIER: &str = "IDL:omg.org/CosEventComm/PullSupplier:1.0";
pub(crate) const OMNI_CHANNEL: &str = "IDL:omni/omniEvents/EventChannel:1.0";
pub(crate) const MONITORABLE: &str = "IDL:omg.org/FT/PullMonitorable:1.0";

pub(crate) const ALREADY_CONNECTED: Exception =
    Exception::user("IDL:omg.org/CosEventChannelAdmin/AlreadyConnected:1.0");
pub(crate) const DISCONNECTED: Exception = Exception::user("IDL:omg.org/CosEventComm/Disconnected:1.0");

pub(crate) const BAD_OPERATION: Exception = Exception::system("BAD_OPERATION");
pub(crate) const OBJECT_NOT_EXIST: Exception = Exception::system("OBJECT_NOT_EXIST");
pub(crate) const TRANSIENT: Exception = Exception::system("TRANSIENT");
pub(crate) const NO_RANDOMNESS: Exception = Exception::because("NO_RESOURCES", "the system gives no random numbers");
/// The operation may have had some of its effect.
pub(crate) const NOT_STORED: Exception = Exception::System(SystemException {
    name: Cow::Borrowed("PERSIST_STORE"),
    minor: 0,
    completion: Completion::Maybe,
    cause: None,
});
pub(crate) const NO_PERMISSION: Exception = Exception::system("NO_PERMISSION");
