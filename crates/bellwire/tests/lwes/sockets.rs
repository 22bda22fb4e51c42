use std::time::Duration;

use bellwire::lwes::{Address, Builder, Emitter, Handlers, Listener, Loss};

use crate::support::{OUTWARD_ADDRESS, QUIET, in_own_network};
use crate::{GROUP, address, hear, listener, login, names, send};

#[test]
fn every_member_of_a_group_hears_the_events_and_heartbeats_from_the_chosen_interface() {
    in_own_network(|| {
        let group = Address { interface: OUTWARD_ADDRESS.parse().ok(), ttl: 0, ..address(GROUP) };
        let mut members = [(); 2].map(|()| Listener::bind(&group).unwrap());
        let mut other = Listener::bind(&address("224.0.0.70:9191")).unwrap();
        let mut emitter = Emitter::connect(&group).unwrap();
        emitter.start_heartbeat(Duration::ZERO).unwrap();
        emitter.emit(Builder::new("A").finish().unwrap()).unwrap();
        drop(emitter);
        assert_eq!(names(&mut members[0], 4), ["System::Startup", "A", "System::Heartbeat", "System::Shutdown"]);
        let beat = hear(&mut members[1], 4).remove(2).unwrap().1.to_string();
        assert!(
            beat.starts_with(r#"{"total":1,"seq":1,"freq":0,"count":1,"#) && beat.contains(OUTWARD_ADDRESS),
            "{beat}"
        );
        assert_eq!(other.receive(Some(QUIET), |_| {}).unwrap(), 0);
    });
}

#[test]
fn a_batch_of_any_sizes_arrives_in_order_even_after_one_that_nobody_heard() {
    in_own_network(|| {
        let mut emitter = Emitter::connect(&address("127.0.0.1:9191")).unwrap();
        (0..3).for_each(|_| emitter.queue(&login("nobody")).unwrap());
        emitter.flush().unwrap();
        let mut listener = Listener::bind(&address("127.0.0.1:9191")).unwrap();
        let users: Vec<_> = (0..80)
            .map(|number| format!("{number:02}{}", "x".repeat(if number == 70 { 65_449 } else { number / 9 * 200 })))
            .collect();
        users.iter().for_each(|user| emitter.queue(&login(user)).unwrap());
        emitter.flush().unwrap();
        let heard =
            hear(&mut listener, 80).into_iter().map(|heard| heard.unwrap().1.field("username").unwrap().clone());
        assert!(heard.eq(users.iter().map(|user| user.as_str().into())));
        assert!(emitter.queue(&[0; 65_508]).and_then(|()| emitter.flush()).is_err());
        assert_eq!(emitter.sent(), 83);
    });
}

#[test]
fn whatever_is_sent_is_either_heard_or_counted_as_dropped_by_the_kernel() {
    let (mut listener, address) = listener();
    send(address, [b"junk".to_vec(), login("bob")]);
    assert!(matches!(hear(&mut listener, 2)[..], [Err(Loss::Undecodable(..)), Ok(_)]));
    send(address, std::iter::repeat_n(login(&"x".repeat(60_000)), 1000));
    let mut heard = 0;
    while listener.receive(Some(QUIET), |next| heard += u64::from(next.is_ok())).unwrap() > 0 {}
    let losses = listener.losses();
    assert!(losses.overrun > 0 && heard + losses.overrun == 1000 && losses.undecodable == 1, "{heard}, {losses}");
}

#[test]
fn handlers_get_their_own_events_and_all_that_came_before_the_stop() {
    let (mut listener, address) = listener();
    send(address, [login("a"), b"\x01B\0\0".into(), b"junk".into(), login("b")]);
    listener.receiver().stopper().unwrap().stop();
    let (mut logins, mut all) = (0, 0);
    Handlers::default().on("UserLogin", |_| logins += 1).on_any(|_| all += 1).run(&mut listener).unwrap();
    assert_eq!((logins, all), (2, 3));
}
