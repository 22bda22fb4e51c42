//! Proxies' states, their limits, `destroy`, and who may be called back.

use bellwire::Overflow::Block;

use super::by_hand::join;
use super::support::{OUTWARD_ADDRESS, in_own_network};
use super::*;

fn error<T>(name: &str) -> Result<T, String> {
    Err(name.into())
}

#[test]
fn the_channel_answers_to_the_key_that_tao_makes_of_a_uiop_corbaloc() {
    let channel = Channel::start();
    assert!(Object::open(&channel.broker.corba().unwrap().corbaloc().replace('/', "/%7C")).exists());
}

#[test]
fn a_proxy_is_unconnected_then_connected_then_gone_for_good() {
    let channel = Channel::start();
    let connect = |supplier: &mut Supplier| supplier.0.call("connect_push_supplier", |nil| _ = nil.string("").u32(0));
    let mut supplier = Supplier(Object::supplier_proxy(&channel.ior).unwrap());
    assert_eq!(supplier.push(0), error("Disconnected"));
    assert_eq!([connect(&mut supplier), connect(&mut supplier)], [Ok(vec![]), error("AlreadyConnected")]);
    assert_eq!(supplier.0.call("disconnect_push_supplier", |_| ()), error("BAD_OPERATION"));
    assert_eq!(supplier.0.call("disconnect_push_consumer", |_| ()), Ok(vec![]));
    assert_eq!((supplier.push(0), connect(&mut supplier)), (error("OBJECT_NOT_EXIST"), error("OBJECT_NOT_EXIST")));
}

#[test]
fn destroy_frees_waiting_suppliers_tells_consumers_and_counts_the_queues() {
    let channel = Channel::sized((3, Block), (2, Block));
    let (stalled, mut supplier) = (channel.consumer(), channel.supplier());
    stalled.pause(true);
    supplier.push_all(0..5);
    supplier.start_push(5);
    assert!(supplier.0.is_silent());
    let mut itself = Object::open(&channel.ior);
    assert_eq!(itself.call("destroy", |_| ()), Ok(vec![]));
    assert_eq!(supplier.0.outcome(), error("OBJECT_NOT_EXIST"));
    stalled.pause(false);
    eventually("the consumer is told", || stalled.disconnects() == 1);
    assert_eq!((stalled.events(), channel.dropped(DropReason::Disconnected)), (vec![0], 4));
    assert!(!itself.exists() && !supplier.0.exists());
}

#[test]
fn at_the_limit_the_oldest_unconnected_proxy_makes_room_and_live_ones_are_kept() {
    let channel = Channel::with(|options| options.proxies_max = 3);
    let mut live = channel.supplier();
    let mut abandoned: Vec<_> = (0..10).map(|_| Object::supplier_proxy(&channel.ior).unwrap()).collect();
    assert_eq!(abandoned.iter_mut().position(Object::exists), Some(8));
    let _more = [channel.supplier(), channel.supplier()];
    assert_eq!(Object::supplier_proxy(&channel.ior).map(drop), error("IMP_LIMIT"));
    assert_eq!(live.push(0), Ok(()));
}

#[test]
fn dead_consumers_of_a_quiet_channel_are_found_once_it_is_crowded() {
    in_own_network(|| {
        let channel = Channel::with(|options| {
            (options.proxies_max, options.stall_timeout) = (4, Some(std::time::Duration::from_millis(100)));
        });
        let live = Consumer::listen(|_| Answer::Return);
        let mut live_proxy = live.join(&channel.ior);
        let mut dead = [(); 2].map(|()| join(&channel.ior, &"corbaloc::127.0.0.1:9/gone".parse().unwrap()).unwrap());
        let _newcomer = channel.consumer();
        eventually("the dead go", || !dead.iter_mut().any(Object::exists));
        assert!(live_proxy.exists() && live.events().is_empty());
    });
}

#[test]
fn a_remote_client_cannot_have_loopback_called_by_address_name_or_forward() {
    in_own_network(|| {
        let mut config = Config::default().with_corba("0.0.0.0:0".parse().unwrap());
        config.access.open = true;
        config.corba.channel.stall_timeout = Some(std::time::Duration::from_millis(200));
        let channel = Channel::from(config);
        let remote = channel.broker.corba().unwrap().corbaloc();
        assert!(remote.contains(OUTWARD_ADDRESS), "references name an address that others can reach: {remote}");
        let private = Consumer::listen(|_| Answer::Return);
        assert_eq!(join(&remote, &private.reference()).map(drop), error("NO_PERMISSION"));
        join(&remote, &format!("corbaloc::1.2@localhost:{}/c", private.address.port()).parse().unwrap()).unwrap();
        let target = private.reference();
        let forwarder = Consumer::listen_on(format!("{OUTWARD_ADDRESS}:0").parse().unwrap(), move |_| {
            Answer::Forward(target.clone())
        });
        forwarder.join(&remote);
        channel.supplier().push_all([0]);
        eventually("both are given up", || channel.dropped(DropReason::Unreachable) == 2);
        assert!(private.events().is_empty() && private.disconnects() == 0 && !forwarder.events().is_empty());
    });
}
