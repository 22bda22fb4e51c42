//! Bellwire channels joined proxy to proxy.

use bellwire::Overflow::Block;

use super::*;

/// Makes `from` feed `to`. Returns the two proxies.
fn link(from: &Channel, to: &Channel) -> [Object; 2] {
    let (mut near, mut far) = (Object::consumer_proxy(&from.ior).unwrap(), Object::supplier_proxy(&to.ior).unwrap());
    far.call("connect_push_supplier", |writer| near.reference.write(writer)).unwrap();
    near.call("connect_push_consumer", |writer| far.reference.write(writer)).unwrap();
    [near, far]
}

#[test]
fn two_channels_saturating_each_other_deliver_everything_once_and_in_order() {
    const EACH: u32 = 3000;
    let channels = [(); 2].map(|()| Channel::sized((2, Block), (2, Block)));
    link(&channels[0], &channels[1]);
    link(&channels[1], &channels[0]);
    let consumers = channels.each_ref().map(Channel::consumer);
    consumers.iter().for_each(|consumer| consumer.pause(true));
    std::thread::scope(|scope| {
        for (channel, first) in channels.iter().zip([0, EACH]) {
            scope.spawn(move || channel.supplier().push_all(first..first + EACH));
        }
        std::thread::sleep(QUIET);
        consumers.iter().for_each(|consumer| consumer.pause(false));
    });
    eventually("all arrive", || consumers.iter().all(|consumer| consumer.events().len() >= 2 * EACH as usize));
    std::thread::sleep(QUIET);
    for consumer in consumers {
        let (low, high): (Vec<u32>, Vec<u32>) = consumer.events().iter().partition(|&&number| number < EACH);
        assert!([low, high].concat().into_iter().eq(0..2 * EACH));
    }
}

#[test]
fn nothing_circulates_in_a_ring_or_from_a_channel_to_itself_or_behind_the_origin() {
    for links in [&[(0, 1), (1, 2), (2, 0)][..], &[(0, 0), (0, 1), (1, 2)], &[(0, 1), (1, 2), (2, 1)]] {
        let channels = [(); 3].map(|()| Channel::start());
        links.iter().for_each(|&(from, to)| drop(link(&channels[from], &channels[to])));
        let consumers = channels.each_ref().map(Channel::consumer);
        channels[0].supplier().push_all(0..10);
        std::thread::sleep(QUIET);
        consumers.iter().for_each(|consumer| consumer.expect(0..10));
    }
}

#[test]
fn disconnecting_either_end_of_a_link_ends_the_other() {
    let (from, to) = (Channel::start(), Channel::start());
    for (end, operation) in ["disconnect_push_supplier", "disconnect_push_consumer"].into_iter().enumerate() {
        let mut proxies = link(&from, &to);
        assert_eq!(proxies[end].call(operation, |_| ()), Ok(vec![]));
        eventually("the other end goes", || !proxies[1 - end].exists());
    }
}
