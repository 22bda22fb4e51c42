//! Random values of every kind, written by an encoder that shares no logic with the transcoder.

use std::collections::HashMap;

use fastrand::Rng;

use super::typecode::{NESTING_MAX, kind};
use super::walk::DEPTH_MAX;
use super::*;

/// A value, and through its shape a type.
#[derive(Clone, Debug)]
enum Sample {
    Empty(u32),
    /// Its kind, size and bits.
    Number(u32, usize, u64),
    LongDouble,
    Text(String),
    WideChar(u16),
    WideText(String),
    Fixed,
    Reference,
    Enum(u32),
    Any(Box<Sample>),
    TypeCode(Box<Sample>),
    Alias(Box<Sample>),
    Struct(Vec<Sample>),
    Exception(Vec<Sample>),
    Sequence(Box<Sample>, u32),
    Array(Box<Sample>, u32),
    /// The discriminator's kind and size, and which of a case, the default and neither it selects.
    Union(u32, usize, u64, Box<Sample>),
    Value {
        id: String,
        chunked: bool,
        null: bool,
        members: Vec<Sample>,
    },
    Boxed(String, Box<Sample>),
}

fn sample(random: &mut Rng, depth: u32) -> Sample {
    const NUMBERS: [(u32, usize); 9] = [(2, 2), (3, 4), (4, 2), (5, 4), (23, 8), (24, 8), (10, 1), (6, 4), (7, 8)];
    let text = |random: &mut Rng, letters: &[char]| {
        (0..random.usize(..6)).map(|_| letters[random.usize(..letters.len())]).collect()
    };
    let one = |random: &mut Rng| Box::new(sample(random, depth - 1));
    let several = |random: &mut Rng| (0..random.usize(1..4)).map(|_| sample(random, depth - 1)).collect();
    let id = format!("IDL:V{}:1.0", random.u32(..));
    match random.u8(..if depth == 0 { 11 } else { 24 }) {
        0..3 => {
            let (kind, size) = NUMBERS[random.usize(..9)];
            Sample::Number(kind, size, random.u64(..))
        }
        3 => Sample::Number([kind::BOOLEAN, kind::CHAR][random.usize(..2)], 1, random.u64(..2)),
        4 => Sample::LongDouble,
        5 => Sample::Text(text(random, &['a', 'b', 'é', 'ÿ'])),
        6 => Sample::WideChar(random.u16(..)),
        7 => Sample::WideText(text(random, &['a', 'Ж', '𝄞', '\u{FEFF}'])),
        8 => Sample::Fixed,
        9 => Sample::Reference,
        10 => Sample::Enum(random.u32(..2)),
        11 => Sample::Any(Box::new(Sample::Empty(random.u32(..2)))),
        12 => Sample::Any(one(random)),
        13 => Sample::TypeCode(one(random)),
        14 => Sample::Alias(one(random)),
        15 | 16 => Sample::Struct(several(random)),
        17 => Sample::Exception(several(random)),
        18 => Sample::Sequence(one(random), random.u32(..3)),
        19 => Sample::Array(one(random), random.u32(1..3)),
        20 => {
            let (kind, size) = NUMBERS[random.usize(..7)];
            Sample::Union(kind, size, random.u64(..3), one(random))
        }
        21 | 22 => Sample::Value { id, chunked: random.bool(), null: random.u8(..5) == 0, members: several(random) },
        _ => Sample::Boxed(id, one(random)),
    }
}

fn number(writer: &mut Writer<'_>, size: usize, bits: u64) {
    match size {
        1 => writer.u8(bits as u8),
        2 => writer.u16(bits as u16),
        4 => writer.u32(bits as u32),
        _ => writer.u64(bits),
    };
}

fn named(writer: &mut Writer<'_>, kind: u32, id: &str, rest: impl FnOnce(&mut Writer<'_>)) {
    writer.u32(kind).encapsulation(|inside| rest(inside.string(id).string("name")));
}

fn write_type(writer: &mut Writer<'_>, of: &Sample) {
    let members = |writer: &mut Writer<'_>, members: &[Sample], visibility: bool| {
        writer.u32(members.len() as u32);
        for member in members {
            write_type(writer.string("m"), member);
            if visibility {
                writer.u16(1);
            }
        }
    };
    let mut bare = |words: &[u32]| words.iter().for_each(|&word| _ = writer.u32(word));
    match of {
        Sample::Empty(kind) | Sample::Number(kind, ..) => bare(&[*kind]),
        Sample::LongDouble => bare(&[kind::LONGDOUBLE]),
        Sample::Text(_) => bare(&[kind::STRING, 5]),
        Sample::WideChar(_) => bare(&[kind::WCHAR]),
        Sample::WideText(_) => bare(&[kind::WSTRING, 5]),
        Sample::Any(_) => bare(&[kind::ANY]),
        Sample::TypeCode(_) => bare(&[kind::TYPECODE]),
        Sample::Fixed => _ = writer.u32(kind::FIXED).u16(4).u16(1),
        Sample::Reference => named(writer, kind::OBJREF, "IDL:R:1.0", |_| ()),
        Sample::Enum(_) => named(writer, kind::ENUM, "IDL:E:1.0", |rest| _ = rest.u32(2).string("a").string("b")),
        Sample::Alias(real) => named(writer, kind::ALIAS, "IDL:A:1.0", |rest| write_type(rest, real)),
        Sample::Boxed(id, content) => named(writer, kind::VALUE_BOX, id, |rest| write_type(rest, content)),
        Sample::Struct(all) => named(writer, kind::STRUCT, "IDL:S:1.0", |rest| members(rest, all, false)),
        Sample::Exception(all) => named(writer, kind::EXCEPT, "IDL:X:1.0", |rest| members(rest, all, false)),
        Sample::Value { id, members: all, .. } => {
            named(writer, kind::VALUE, id, |rest| members(rest.u16(0).u32(kind::NULL), all, true));
        }
        Sample::Sequence(element, count) | Sample::Array(element, count) => {
            let kind = if matches!(of, Sample::Array(..)) { kind::ARRAY } else { kind::SEQUENCE };
            writer.u32(kind).encapsulation(|inside| {
                write_type(inside, element);
                inside.u32(*count);
            });
        }
        Sample::Union(discriminator, size, choice, member) => named(writer, kind::UNION, "IDL:U:1.0", |rest| {
            rest.u32(*discriminator).u32(if *choice == 1 { 1 } else { u32::MAX }).u32(2);
            for label in [0, 7] {
                number(rest, *size, label);
                write_type(rest.string("m"), member);
            }
        }),
    }
}

struct Encoder<'a> {
    out: Writer<'a>,
    text: TextEncoding,
    /// Ends chunks at random, as ORBs do when their buffers fill.
    chopper: Option<Rng>,
    level: u32,
    chunk: Option<usize>,
    ids: HashMap<String, usize>,
}

impl<'a> Encoder<'a> {
    fn close_chunk(&mut self) {
        if let Some(start) = self.chunk.take() {
            self.out.patch(start - 4, (self.out.position() - start) as u32);
        }
    }

    fn data(&mut self) -> &mut Writer<'a> {
        if self.chopper.as_mut().is_some_and(Rng::bool) {
            self.close_chunk();
        }
        if self.level > 0 && self.chunk.is_none() {
            self.chunk = Some(self.out.u32(0).position());
        }
        &mut self.out
    }

    fn valuetype(&mut self, id: &str, chunked: bool, members: &[Sample]) {
        let chunked = chunked || self.level > 0;
        self.close_chunk();
        let id_at = self.out.u32(if chunked { 0x7FFF_FF0A } else { 0x7FFF_FF02 }).position();
        match *self.ids.entry(id.into()).or_insert(id_at) {
            first if first == id_at => self.out.string(id),
            first => self.out.u32(u32::MAX).u32(first.wrapping_sub(id_at + 4) as u32),
        };
        self.level += u32::from(chunked);
        members.iter().for_each(|member| self.value(member));
        if chunked {
            self.close_chunk();
            self.out.u32(self.level.wrapping_neg());
            self.level -= 1;
        }
    }

    fn value(&mut self, sample: &Sample) {
        let (latin, units) = (self.text.charset == Charset::Latin1, self.text.wide == Some(WideForm::Units));
        match sample {
            Sample::Empty(_) => {}
            Sample::Number(_, size, bits) => number(self.data(), *size, *bits),
            Sample::LongDouble => _ = self.data().align(8).raw(&[7; 16]),
            Sample::Text(text) if latin => {
                _ = self.data().string(text.chars().map(|letter| letter as u8).collect::<Vec<_>>())
            }
            Sample::Text(text) => _ = self.data().string(text),
            Sample::WideChar(unit) if units => _ = self.data().u16(*unit),
            Sample::WideChar(unit) => _ = self.data().u8(2).raw(&unit.to_be_bytes()),
            Sample::WideText(text) if units => {
                let out = self.data().u32(text.encode_utf16().count() as u32 + 1);
                text.encode_utf16().chain([0]).fold(out, Writer::u16);
            }
            Sample::WideText(text) => {
                let marked = if text.starts_with('\u{FEFF}') { format!("\u{FEFF}{text}") } else { text.clone() };
                self.data().octets(&marked.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>());
            }
            Sample::Fixed => _ = self.data().raw(&[0x01, 0x23, 0x4D]),
            Sample::Reference => _ = self.data().string("IDL:R:1.0").u32(1).u32(99).octets(b"odd"),
            Sample::Enum(ordinal) => _ = self.data().u32(*ordinal),
            Sample::TypeCode(of) => write_type(self.data(), of),
            Sample::Any(inside) => {
                write_type(self.data(), inside);
                self.value(inside);
            }
            Sample::Alias(real) => self.value(real),
            Sample::Struct(members) | Sample::Exception(members) => {
                if matches!(sample, Sample::Exception(_)) && members.len() > 1 {
                    self.data().string("IDL:X:1.0");
                }
                members.iter().for_each(|member| self.value(member));
            }
            Sample::Sequence(element, count) | Sample::Array(element, count) => {
                if matches!(sample, Sample::Sequence(..)) {
                    self.data().u32(*count);
                }
                (0..*count).for_each(|_| self.value(element));
            }
            Sample::Union(_, size, choice, member) => {
                number(self.data(), *size, *choice);
                if *choice < 2 {
                    self.value(member);
                }
            }
            Sample::Value { null: true, .. } => _ = self.data().u32(0),
            Sample::Value { id, chunked, members, .. } => self.valuetype(id, *chunked, members),
            Sample::Boxed(id, content) => self.valuetype(id, false, std::slice::from_ref(content)),
        }
    }
}

fn encode(sample: &Sample, little_endian: bool, phase: u8, text: TextEncoding, chopper: Option<Rng>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let out = Writer::new(&mut bytes, little_endian, phase.into());
    Encoder { out, text, chopper, level: 0, chunk: None, ids: HashMap::new() }
        .value(&Sample::Any(Box::new(sample.clone())));
    bytes
}

fn conditions(random: &mut Rng) -> (u8, TextEncoding) {
    let charset = if random.bool() { Charset::Latin1 } else { Charset::Utf8 };
    let wide = Some(if random.bool() { WideForm::Units } else { WideForm::Bytes });
    (4 * random.u8(..2), TextEncoding { charset, wide })
}

#[test]
fn every_kind_reaches_every_receiver_as_it_would_have_written_it() {
    let mut forwarded = 0;
    for seed in 0..6000 {
        let random = &mut Rng::with_seed(seed);
        let (sample, little_endian) = (sample(random, 4), random.bool());
        let ((phase, text), (their_phase, their_text)) = (conditions(random), conditions(random));
        let chopper = random.bool().then(|| random.fork());
        let sent = encode(&sample, little_endian, phase, text, chopper.clone());
        let message = [&sent[..], b"stray"].concat();
        let (body, layout) = read(&mut Reader::new(&message, little_endian, phase.into()), text)
            .unwrap_or_else(|error| panic!("seed {seed}: {error}: {sample:?}"));
        assert_eq!(body, sent, "seed {seed}");
        assert_eq!(Layout::of(layout.format()), Some(layout));
        let theirs = layout.for_receiver(their_text, Some(their_phase)).unwrap();
        let wanted = encode(&sample, little_endian, their_phase, their_text, None);
        assert_eq!(transcode(&body, layout, theirs).as_ref(), Ok(&wanted), "seed {seed}: {sample:?}");
        if theirs == layout && chopper.is_none() {
            assert_eq!(sent, wanted, "seed {seed}: it would be forwarded as it is");
            forwarded += 1;
        }
    }
    assert!(forwarded > 1500, "most events need no re-encoding, yet only {forwarded} of 3,000 got none");
}

#[test]
fn damage_is_refused_or_leaves_something_valid() {
    for seed in 0..6000 {
        let random = &mut Rng::with_seed(seed);
        let (phase, text) = conditions(random);
        let mut bytes = encode(&sample(random, 4), true, phase, text, Some(random.fork()));
        let check = |bytes: &[u8], phase: u8, text| {
            read(&mut Reader::new(bytes, true, phase.into()), text).map(|(body, layout)| (body.into_owned(), layout))
        };
        // An exception's id is optional, so cutting one short can leave another valid value.
        if !bytes.windows(6).any(|six| six == b"IDL:X:") {
            assert!(check(&bytes[..random.usize(..bytes.len())], phase, text).is_err(), "seed {seed}");
        }
        for _ in 0..random.usize(1..3) {
            let at = random.usize(..bytes.len());
            bytes[at] = [0, 1, 0xFF, random.u8(..)][random.usize(..4)];
        }
        let (their_phase, their_text) = conditions(random);
        if let Ok((body, layout)) = check(&bytes, phase, text)
            && let Ok(made) = transcode(&body, layout, layout.for_receiver(their_text, Some(their_phase)).unwrap())
        {
            assert!(check(&made, their_phase, their_text).is_ok_and(|(body, _)| body == made), "seed {seed}");
        }
    }
}

const UTF_8: TextEncoding = TextEncoding { charset: Charset::Utf8, wide: Some(WideForm::Bytes) };
const GIOP_1_0: TextEncoding = TextEncoding { charset: Charset::Latin1, wide: None };

fn written(fill: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    fill(&mut Writer::new(&mut bytes, true, 0));
    bytes
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn layout_of(bytes: &[u8], text: TextEncoding) -> Result<Layout, AnyError> {
    read(&mut Reader::new(bytes, true, 0), text).map(|(_, layout)| layout)
}

fn convert(bytes: &[u8], from: TextEncoding, to: TextEncoding, phase: u8) -> Result<Vec<u8>, AnyError> {
    let layout = layout_of(bytes, from).unwrap();
    transcode(bytes, layout, layout.for_receiver(to, Some(phase))?)
}

/// Writes an indirection to what is `back` bytes before its own start.
fn indirection(writer: &mut Writer<'_>, back: usize) {
    writer.u32(kind::INDIRECTION).u32((back as u32 + 4).wrapping_neg());
}

/// A struct whose one member's type is made by `member`, given how far back the struct's kind is.
fn recursive(member: impl FnOnce(&mut Writer<'_>, usize)) -> Vec<u8> {
    written(|writer| {
        named(writer, kind::STRUCT, "IDL:S:1.0", |rest| {
            let back = rest.u32(1).string("m").align(4).position();
            member(rest, back);
        });
        writer.u32(0);
    })
}

fn sequence_of(writer: &mut Writer<'_>, element: impl FnOnce(&mut Writer<'_>)) {
    writer.u32(kind::SEQUENCE).encapsulation(|inside| {
        element(inside);
        inside.u32(0);
    });
}

#[test]
fn invalid_values_and_types_are_refused_with_their_cause() {
    let nested = |levels, wrap: fn(Box<Sample>) -> Sample| {
        let sample = (0..levels).fold(Sample::Fixed, |inside, _| wrap(Box::new(inside)));
        encode(&sample, true, 0, UTF_8, None)
    };
    let of = |sample: Sample, value: &[u8]| {
        written(|writer| {
            write_type(writer, &sample);
            writer.align(4).raw(value);
        })
    };
    let empties = Sample::Sequence(Box::new(Sample::Struct(Vec::new())), 0);
    let unchunked_stranger = [&words(&[0x7FFF_FF02, 2])[..], b"?\0"].concat();
    let value = Sample::Value { id: "V".into(), chunked: false, null: false, members: vec![] };
    for (bytes, cause) in [
        (words(&[37]), "kind of a TypeCode"),
        (words(&[kind::INDIRECTION, 4_u32.wrapping_neg()]), "indirection"),
        (words(&[kind::BOOLEAN, 2]), "boolean"),
        (words(&[kind::CHAR, 0xE9]), "must be ASCII"),
        (words(&[kind::STRING, 0, 0]), "end with NUL"),
        (words(&[kind::STRING, 0, 4, 0x0061_0061]), "NUL inside"),
        (words(&[kind::STRING, 0, 2, 0xE9]), "valid UTF-8"),
        (words(&[kind::STRING, 2, 4, 0x0061_6161]), "bound"),
        (words(&[kind::STRING, 0, u32::MAX]), "too soon"),
        (words(&[kind::WSTRING, 0, 3, 0]), "odd number"),
        (words(&[kind::FIXED, 32]), "impossible digits"),
        (of(Sample::Fixed, &[0x01, 0x2A, 0x4C]), "bad digit"),
        (of(Sample::Fixed, &[0x11, 0x23, 0x4C]), "bad digit"),
        (of(Sample::Enum(0), &words(&[2])), "enum"),
        (of(Sample::Sequence(Box::new(Sample::LongDouble), 0), &words(&[u32::MAX, 0, 0])), "too soon"),
        (of(empties, &words(&[u32::MAX])), "more parts than bytes"),
        (of(value.clone(), &unchunked_stranger), "not chunked"),
        (of(value.clone(), &words(&[kind::INDIRECTION, 8_u32.wrapping_neg()])), "indirection"),
        (of(value, &words(&[0x7FFF_FF08, 2_u32.wrapping_neg()])), "chunks"),
        (written(|writer| named(writer, kind::NATIVE, "N", |_| ())), "cannot be sent"),
        (recursive(indirection), "only by itself"),
        (recursive(|writer, back| indirection(writer, back - 4)), "indirection"),
        (recursive(|writer, _| sequence_of(writer, |element| indirection(element, 12))), "only by itself"),
        (nested(NESTING_MAX + 1, Sample::Alias), "TypeCode is nested too deeply"),
        (nested(DEPTH_MAX + 1, Sample::Any), "value is nested too deeply"),
    ] {
        let outcome = layout_of(&bytes, UTF_8);
        assert!(outcome.is_err_and(|error| error.to_string().contains(cause)), "{cause}: {outcome:?}");
    }
    let tree = recursive(|writer, back| sequence_of(writer, |element| indirection(element, back + 12)));
    for bytes in [tree, nested(NESTING_MAX, Sample::Alias), nested(DEPTH_MAX, Sample::Any)] {
        assert_eq!(layout_of(&bytes, UTF_8).map(drop), Ok(()));
    }
    assert_eq!(layout_of(&words(&[kind::WSTRING, 0, 0]), GIOP_1_0), Err(AnyError::NoWideText));
}

#[test]
fn text_that_a_receiver_cannot_hold_is_an_error_and_not_a_substitute() {
    let euro = encode(&Sample::Text("€".into()), true, 0, UTF_8, None);
    assert!(matches!(convert(&euro, UTF_8, GIOP_1_0, 0), Err(AnyError::Unconvertible(_))));
    assert!(matches!(convert(&words(&[kind::CHAR, 0xE9]), GIOP_1_0, UTF_8, 0), Err(AnyError::Unconvertible(_))));
    assert_eq!(convert(&words(&[kind::WSTRING, 0, 0]), UTF_8, GIOP_1_0, 0), Err(AnyError::NoWideText));
}

#[test]
fn a_subtypes_extra_state_is_kept_where_it_surely_means_the_same() {
    let subtype = |phase: usize, extra: &dyn Fn(&mut Writer<'_>)| {
        let mut bytes = Vec::new();
        let writer = &mut Writer::new(&mut bytes, true, phase);
        let members = vec![Sample::Number(kind::DOUBLE, 8, 0)];
        write_type(writer, &Sample::Value { id: "Base".into(), chunked: true, null: false, members });
        let start = writer.u32(0x7FFF_FF0E).u32(2).string("Derived").string("Base").u32(0).position();
        extra(writer.u64(1));
        writer.patch(start - 4, (writer.position() - start) as u32).u32(u32::MAX);
        bytes
    };
    let double = |writer: &mut Writer<'_>| _ = writer.u64(0.2_f64.to_bits());
    assert_eq!(convert(&subtype(0, &double), UTF_8, GIOP_1_0, 4), Ok(subtype(4, &double)));
    let accented = subtype(0, &|writer| _ = writer.string("é"));
    assert_eq!(layout_of(&accented, UTF_8).unwrap().charset, Some(Charset::Utf8));
    assert!(convert(&accented, UTF_8, TextEncoding { charset: Charset::Latin1, ..UTF_8 }, 0).is_err());
}

fn json_of(bytes: &[u8]) -> Result<String, String> {
    let decoded = (DECODER.decode)(layout_of(bytes, UTF_8).unwrap().format(), bytes);
    decoded.map(|value| value.to_string()).map_err(|error| error.to_string())
}

#[test]
fn a_value_is_the_same_whatever_layout_it_is_decoded_from() {
    let mut decoded = 0;
    for seed in 0..3000 {
        let random = &mut Rng::with_seed(seed);
        let sample = sample(random, 4);
        let [one, other] = [(); 2].map(|()| {
            let ((phase, text), little_endian) = (conditions(random), random.bool());
            let bytes = encode(&sample, little_endian, phase, text, None);
            let (body, layout) = read(&mut Reader::new(&bytes, little_endian, phase.into()), text).unwrap();
            (DECODER.decode)(layout.format(), &body).map(|value| format!("{value:?}"))
        });
        assert_eq!(one, other, "seed {seed}");
        decoded += usize::from(one.is_ok());
    }
    assert!(decoded > 2000);
}

#[test]
fn what_has_no_form_outside_corba_is_an_error_that_names_the_field() {
    let within = |sample| encode(&Sample::Struct(vec![Sample::Array(Box::new(sample), 1)]), true, 0, UTF_8, None);
    assert_eq!(json_of(&within(Sample::Fixed)), Ok(r#"{"m":[-123.4]}"#.into()));
    for sample in [Sample::LongDouble, Sample::TypeCode(Box::new(Sample::Fixed)), Sample::WideChar(0xD800)] {
        assert!(json_of(&within(sample)).is_err_and(|error| error.starts_with("field m[0]: ")));
    }
}

#[test]
fn shared_valuetypes_are_copied_within_a_limit_and_a_cycle_is_an_error() {
    // Each link is a valuetype with two members of its own type. The second points back to the first.
    let chain = |links: usize, ring: bool| {
        written(|writer| {
            named(writer, kind::VALUE, "V", |rest| {
                rest.u16(0).u32(kind::NULL).u32(2);
                for name in ["a", "b"] {
                    let back = rest.string(name).align(4).position();
                    indirection(rest, back);
                    rest.u16(1);
                }
            });
            let starts: Vec<_> = (0..links).map(|_| writer.u32(0x7FFF_FF00).position() - 4).collect();
            writer.u32(0);
            for target in [ring.then_some(&starts[0])].into_iter().chain(starts[1..].iter().rev().map(Some)) {
                match target {
                    Some(start) => indirection(writer, writer.position() - start),
                    None => _ = writer.u32(0),
                }
            }
        })
    };
    assert_eq!(json_of(&chain(2, false)), Ok(r#"{"a":{"a":null,"b":null},"b":{"a":null,"b":null}}"#.into()));
    assert_eq!(json_of(&chain(2, true)), Err("field a.b: a valuetype contains itself".into()));
    assert_eq!(json_of(&chain(100, false)), Err("the body is too large to convert".into()));
}
