//! The two queue sizes, and the four ways that their modes combine.

use std::io::Write;

use bellwire::Overflow::{Block, Reject};

use super::*;

fn paused_consumer(channel: &Channel) -> Consumer {
    let consumer = channel.consumer();
    consumer.pause(true);
    consumer
}

#[test]
fn by_default_exactly_10240_and_1024_events_fit_and_then_the_supplier_waits() {
    let channel = Channel::start();
    let (stalled, healthy, mut supplier) = (paused_consumer(&channel), channel.consumer(), channel.supplier());
    supplier.push_all(0..11_264);
    supplier.start_push(11_264);
    assert!(supplier.0.is_silent());
    // The event that found the stalled queue full reached the other consumer. Then dispatch stopped.
    healthy.expect(0..=1024);
    stalled.pause(false);
    assert_eq!(supplier.0.outcome(), Ok(vec![]));
    stalled.expect(0..=11_264);
    healthy.expect(0..=11_264);
    assert_eq!(channel.broker.hub().dropped().total(), 0);
}

#[test]
fn a_full_master_queue_that_rejects_raises_imp_limit_until_there_is_room() {
    let channel = Channel::sized((5, Reject), (3, Block));
    let (stalled, mut supplier) = (paused_consumer(&channel), channel.supplier());
    supplier.push_all(0..8);
    assert_eq!([supplier.push(100), supplier.push(101)], [Err("IMP_LIMIT".into()), Err("IMP_LIMIT".into())]);
    stalled.pause(false);
    stalled.expect(0..8);
    supplier.push_all([8]);
    stalled.expect(0..9);
    assert_eq!(channel.dropped(DropReason::ChannelFull), 2);
}

#[test]
fn a_full_proxy_queue_that_rejects_costs_only_its_own_consumer_in_either_master_mode() {
    for master_mode in [Block, Reject] {
        let channel = Channel::sized((5, master_mode), (3, Reject));
        let (stalled, healthy, mut supplier) = (paused_consumer(&channel), channel.consumer(), channel.supplier());
        for number in 0..20 {
            supplier.push_all([number]);
            healthy.expect(0..=number);
        }
        stalled.pause(false);
        stalled.expect(0..3);
        supplier.push_all([20]);
        stalled.expect([0, 1, 2, 20]);
        assert_eq!(channel.dropped(DropReason::QueueFull), 17);
    }
}

#[test]
fn waiting_suppliers_are_let_in_by_turns() {
    let channel = Channel::sized((1, Block), (1, Block));
    let stalled = paused_consumer(&channel);
    let mut suppliers: Vec<_> = (0..3).map(|_| channel.supplier()).collect();
    suppliers[0].push_all(0..2);
    for (supplier, number) in suppliers.iter_mut().zip(2..) {
        supplier.start_push(number);
        assert!(supplier.0.is_silent());
    }
    stalled.pause(false);
    stalled.expect(0..5);
}

#[test]
fn a_waiting_suppliers_connection_still_serves_the_disconnect_that_frees_it() {
    let channel = Channel::sized((1, Block), (1, Block));
    let stalled = Consumer::listen(|_| Answer::Return);
    stalled.pause(true);
    let (its_proxy, mut supplier) = (stalled.join(&channel.ior), channel.supplier());
    supplier.push_all(0..2);
    supplier.start_push(2);
    assert!(supplier.0.is_silent());
    supplier.0.stream.write_all(&its_proxy.request("disconnect_push_supplier", true, |_| ())).unwrap();
    assert_eq!([supplier.0.outcome(), supplier.0.outcome()], [Ok(vec![]), Ok(vec![])]);
}

#[test]
fn oneway_pushes_are_slowed_and_survive_their_connection() {
    let channel = Channel::sized((2, Block), (2, Block));
    let (stalled, mut supplier) = (paused_consumer(&channel), channel.supplier());
    let flood: Vec<u8> = (0..600).flat_map(|number| supplier.request(number, false)).collect();
    supplier.0.stream.write_all(&flood).unwrap();
    drop(supplier);
    std::thread::sleep(QUIET);
    stalled.pause(false);
    stalled.expect(0..600);
}

#[test]
fn queues_are_limited_in_bytes_too() {
    let channel = Channel::with(|options| {
        (options.master_queue.bytes, options.master_queue.overflow) = (2_500_000, Reject);
        options.proxy_queue.bytes = 3_500_000;
    });
    let (stalled, mut supplier) = (paused_consumer(&channel), channel.supplier());
    assert_eq!((0..10).take_while(|_| supplier.push_octets(1_000_000).is_ok()).count(), 5);
    stalled.pause(false);
    stalled.expect([1_000_000; 5]);
}

#[test]
fn fan_out_is_whole_and_in_order_on_several_threads_with_or_without_io_uring() {
    for io_uring in [true, false] {
        let mut config = Config::default().with_corba(HostPort::loopback(0));
        (config.runtime.threads, config.runtime.io_uring) = (3.try_into().unwrap(), io_uring);
        config.corba.channel.proxy_queue.events = Some(4);
        let channel = Channel::from(config);
        let consumers: Vec<_> = (0..24).map(|_| channel.consumer()).collect();
        channel.supplier().push_all(0..300);
        consumers.iter().for_each(|consumer| consumer.expect(0..300));
    }
}
