use std::net::Ipv4Addr;

use super::*;

fn random_item(scalar: Scalar, random: &mut fastrand::Rng) -> Item<'static> {
    static TEXT: &[u8] = b"a\0\xFFtext \xC3\xA9";
    let bits = [0, u64::MAX, 1 << 63 | 1 << 31 | 1 << 15, random.u64(..)][random.usize(..4)];
    match scalar {
        Scalar::Text => Item::Text(&TEXT[..random.usize(..TEXT.len())]),
        Scalar::F32 => Item::F32(random.f32()),
        Scalar::F64 => Item::F64(random.f64()),
        _ => Item::read(scalar, &mut &bits.to_le_bytes()[..]).map(unborrow).unwrap(),
    }
}

fn unborrow(item: Item<'_>) -> Item<'static> {
    let mut bytes = Vec::new();
    item.write(&mut bytes).unwrap();
    Item::read(item.scalar(), &mut &*bytes.leak()).unwrap()
}

#[test]
fn the_layout_is_as_other_libraries_have_it() {
    let nullable = Type { scalar: Scalar::U16, shape: Shape::Nullable };
    let mut builder = Builder::new("E");
    builder.set("a", Ipv4Addr::new(1, 2, 3, 4)).field("n", nullable, [None, Some(Item::U16(258))]).set("enc", 1_i16);
    let expected = b"\x01E\0\x03\x03enc\x02\0\x01\x01a\x06\x04\x03\x02\x01\x01n\x8D\0\x02\0\x02\x02\x01\x02";
    assert_eq!(builder.finish().unwrap().as_bytes(), expected);
}

#[test]
fn random_events_come_back_from_a_reused_builder_and_no_cut_or_change_panics() {
    let (mut random, mut builder) = (fastrand::Rng::with_seed(4), Builder::new(""));
    let scalars: Vec<_> = Scalar::portable().collect();
    for _ in 0..300 {
        let fields = (0..random.usize(..6)).map(|number| {
            let shape = [Shape::One, Shape::Array, Shape::Nullable][random.usize(..3)];
            let kind = Type { scalar: scalars[random.usize(..12)], shape };
            let items = (0..if shape == Shape::One { 1 } else { random.usize(..20) })
                .map(|_| (shape != Shape::Nullable || random.bool()).then(|| random_item(kind.scalar, &mut random)));
            (format!("f{number}").into_bytes(), kind, items.collect::<Vec<_>>())
        });
        let fields: Vec<_> = fields.collect();
        builder.restart("A::B");
        fields.iter().for_each(|(name, kind, items)| _ = builder.field(name, *kind, items.clone()));
        let mut bytes = builder.finish().unwrap().as_bytes().to_vec();
        let read = Event::parse(&bytes)
            .unwrap()
            .fields()
            .map(|field| (field.name.into(), field.kind, field.items().collect()));
        assert_eq!(read.collect::<Vec<_>>(), fields);
        assert!((0..bytes.len()).all(|length| Event::parse(&bytes[..length]).is_err()));
        let place = random.usize(..bytes.len());
        bytes[place] = random.u8(..);
        if let Ok(event) = Event::parse(&bytes) {
            event.fields().for_each(|field| assert_eq!(field.items().count(), field.items().len()));
        }
    }
}

#[test]
fn a_bad_datagram_names_its_field_place_and_cause() {
    let error = |bytes: &[u8]| Event::parse(bytes).unwrap_err().to_string();
    assert_eq!(error(b"\x01E\0\x01\x01a\x63"), "there is no type with the token 99, at byte 4, in field a");
    assert_eq!(
        error(b"\x01E\0\x01\x01a\x0D\xFF\xFF\xFF\xFF"),
        "it ends inside a value of type long_string, at byte 4, in field a"
    );
    assert_eq!(error(b"\x01E\0\x02\x01a\x09\x01"), "it claims 2 fields and has 1, at byte 2");
    assert_eq!(error(b""), "it ends inside the event's name, at byte 0");
}

#[test]
fn what_no_listener_could_read_is_not_written() {
    let cause = |add: fn(&mut Builder) -> &mut Builder| add(&mut Builder::new("E")).finish().unwrap_err().to_string();
    assert!(cause(|event| event.set("a", 1).set("b", 1).set("a", 2)).starts_with("a: the event has this field"));
    assert!(cause(|event| event.set("enc", "utf8")).contains("reserved"));
    assert!(cause(|event| event.set([b'n'; 256], 1)).contains("255 bytes"));
    assert!(cause(|event| event.restart([b'n'; 256]).set("enc", 1_i16)).contains("255 bytes"));
    assert!(cause(|event| event.array("a", Scalar::I16, [1_u16])).contains("not of the field's type"));
    assert!(cause(|event| event.set("s", &[0; 65_499][..])).contains("65,507"));
    assert_eq!(Builder::new("E").set("s", &[0; 65_498][..]).finish().unwrap().as_bytes().len(), DATAGRAM_BYTES_MAX);
}

#[test]
fn a_receipt_adds_only_the_fields_that_are_missing() {
    let (first, second) = (
        Receipt { time: 1, sender: "1.2.3.4:5".parse().unwrap() },
        Receipt { time: 2, sender: "9.9.9.9:9".parse().unwrap() },
    );
    let (mut builder, mut once, mut twice) = (Builder::new("E"), Vec::new(), Vec::new());
    let stamped = first.stamp(builder.finish().unwrap(), &mut once);
    assert_eq!(stamped.as_bytes().len(), 4 + 49);
    assert_eq!(second.stamp(Event::parse(stamped.as_bytes()).unwrap(), &mut twice), stamped);
    assert_eq!(second.first_sender(&stamped), first.sender);
    let own = first.stamp(builder.set("ReceiptTime", 7_i64).finish().unwrap(), &mut once);
    assert_eq!(
        (Event::parse(own.as_bytes()).unwrap().fields().count(), own.get("ReceiptTime")),
        (3, Some(Item::I64(7)))
    );
}
