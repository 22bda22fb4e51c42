//! Each kind of bad input gets its GIOP error, is not relayed, and costs other clients nothing.

use std::io::Write;

use super::by_hand::{CLOSE_CONNECTION, MESSAGE_ERROR, REPLY, REQUEST, message, receive};
use super::*;

fn small_messages() -> Channel {
    let mut config = Config::default().with_corba(HostPort::loopback(0));
    config.corba.orb.message_bytes_max = 1 << 20;
    config.runtime.inbound_budget = 4 << 20;
    Channel::from(config)
}

fn with_more_to_come(mut message: Vec<u8>) -> Vec<u8> {
    message[6] |= 2;
    message
}

/// The kind of the last message before the broker closes the connection.
fn last_word(client: &mut Object) -> Option<u8> {
    std::iter::from_fn(|| receive(&mut client.stream)).last().map(|message| message[7])
}

#[test]
fn broken_framing_gets_a_message_error_and_a_close() {
    let channel = small_messages();
    let (consumer, mut healthy) = (channel.consumer(), channel.supplier());
    let fragment = with_more_to_come(message(7, |writer| _ = writer.u32(9).raw(&[0; 4096])));
    let cases = [
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        b"GIOP\x02\x00\0\0\0\0\0\0".to_vec(),
        b"GIOP\x01\x02\0\0\xff\xff\xff\xf0".to_vec(),
        message(REQUEST, |_| ()),
        message(REQUEST, |absurd_key| _ = absurd_key.u32(9).u32(0).u16(0).u32(u32::MAX)),
        message(REQUEST, |absurd_contexts| {
            _ = absurd_contexts.u32(9).u32(0).u16(0).octets(b"k").string("x").u32(u32::MAX)
        }),
        message(REPLY, |writer| _ = writer.u32(9).u32(0).u32(0)),
        fragment.clone(),
        [with_more_to_come(healthy.request(99, true)), fragment.repeat(300)].concat(),
    ];
    for (case, number) in cases.iter().zip(0..) {
        let mut client = Object::open(&channel.ior);
        client.stream.write_all(case).unwrap();
        assert_eq!(last_word(&mut client), Some(MESSAGE_ERROR), "case {number}");
        healthy.push_all([number]);
    }
    consumer.expect(0..cases.len() as u32);
}

#[test]
fn a_bad_any_gets_its_exception_and_the_connection_goes_on() {
    let channel = Channel::start();
    let (consumer, mut supplier) = (channel.consumer(), channel.supplier());
    for (words, exception) in [
        (&[][..], "MARSHAL"),
        (&[99], "MARSHAL"),
        (&[18, 0, u32::MAX], "MARSHAL"),
        (&[11; 100_000], "MARSHAL"),
        (&[27, 0, 0], "BAD_PARAM"),
    ] {
        let outcome = supplier.0.call("push", |any| words.iter().for_each(|&word| _ = any.u32(word)));
        assert_eq!(outcome, Err(exception.into()));
    }
    supplier.push_all([1]);
    consumer.expect([1]);
}

#[test]
fn a_message_at_the_limit_passes_and_one_byte_more_does_not() {
    let channel = small_messages();
    let (consumer, mut supplier) = (channel.consumer(), channel.supplier());
    let overhead = supplier.0.request("push", true, |_| ()).len() + 24;
    assert_eq!(supplier.push_octets((1 << 20) - overhead), Ok(()));
    consumer.expect([(1 << 20) - overhead as u32]);
    supplier
        .0
        .stream
        .write_all(&supplier.0.request("push", true, |any| _ = any.raw(&vec![0; (1 << 20) - overhead + 25])))
        .unwrap();
    assert_eq!(last_word(&mut supplier.0), Some(MESSAGE_ERROR));
}

#[test]
fn unfinished_messages_share_a_budget_and_time_out_while_others_are_served() {
    let channel = small_messages();
    let (consumer, mut healthy) = (channel.consumer(), channel.supplier());
    let large = healthy.0.request("push", true, |any| _ = any.raw(&[0; 900_000]));
    let mut silent = Object::open(&channel.ior);
    let mut stuck: Vec<_> = (0..8).map(|_| Object::open(&channel.ior)).collect();
    stuck.iter_mut().for_each(|client| _ = client.stream.write_all(&large[..large.len() - 1]));
    assert!(stuck.iter().filter(|client| client.is_silent()).count() <= 4);
    healthy.push_all(0..100);
    consumer.expect(0..100);
    silent.stream.set_read_timeout(Some(2 * support::PATIENCE)).unwrap();
    assert_eq!(last_word(&mut silent), Some(CLOSE_CONNECTION));
    assert!(stuck.iter_mut().all(|client| last_word(client) == Some(MESSAGE_ERROR)));
    assert_eq!(healthy.push_octets(900_000), Ok(()), "an idle client stays, and the memory is free again");
}

#[test]
fn a_client_that_never_reads_its_replies_is_slowed_and_not_buffered_for() {
    let channel = Channel::start();
    let mut deaf = Object::open(&channel.ior);
    deaf.stream.set_write_timeout(Some(3 * QUIET)).unwrap();
    let requests = deaf.request("for_consumers", true, |_| ()).repeat(1000);
    assert!((0..1000).any(|_| deaf.stream.write_all(&requests).is_err()));
    assert_eq!(channel.supplier().push(0), Ok(()));
}

#[test]
fn connections_beyond_the_limit_are_closed_until_one_ends() {
    let mut config = Config::default().with_corba(HostPort::loopback(0));
    config.runtime.connections_max = 1;
    let channel = Channel::from(config);
    let first = channel.supplier();
    assert_eq!(last_word(&mut Object::open(&channel.ior)), None);
    drop(first);
    eventually("there is room", || Object::open(&channel.ior).is_silent());
}

#[test]
fn a_request_may_name_its_object_by_reference() {
    let channel = Channel::start();
    let mut client = Object::open(&channel.ior);
    let request = message(REQUEST, |writer| {
        client.reference.write(writer.u32(9).raw(&[3, 0, 0, 0]).u16(2).u32(0));
        writer.string("_non_existent").u32(0);
    });
    client.stream.write_all(&request).unwrap();
    assert_eq!(client.outcome(), Ok(vec![0]));
}

#[test]
fn random_damage_to_a_conversation_never_disturbs_another_client() {
    let channel = Channel::start();
    let (mut healthy, victim) = (channel.supplier(), channel.supplier());
    let push = victim.request(1, true);
    let conversation = [with_more_to_come(push.clone()), message(7, |last| _ = last.u32(9)), push].concat();
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..400 {
        let (mut bytes, mut client) = (conversation.clone(), Object::open(&channel.ior));
        (0..3).for_each(|_| bytes[random.usize(..conversation.len())] = random.u8(..));
        client.stream.write_all(&bytes).unwrap();
        client.stream.shutdown(std::net::Shutdown::Write).unwrap();
        assert!(matches!(last_word(&mut client), None | Some(REPLY | MESSAGE_ERROR)));
    }
    let consumer = channel.consumer();
    healthy.push_all([5]);
    consumer.expect([5]);
}
