use super::*;

/// Feeds `stream` in pieces, as reads would, and describes each operation and how it ends.
fn parse_in_pieces(stream: &[u8], mut piece: impl FnMut() -> usize) -> Vec<String> {
    let (mut start, mut end, mut seen) = (0, 0, Vec::new());
    while end < stream.len() {
        end = stream.len().min(end + piece());
        loop {
            let parsed = ClientOp::parse(&stream[start..end], 20);
            assert_eq!(parsed, ClientOp::parse_any(&stream[start..end], 20), "the short cut changes nothing");
            match parsed {
                Ok(None) => break,
                Ok(Some((operation, length))) => {
                    seen.push(format!("{operation:?}"));
                    start += length;
                }
                Err(violation) => return [seen, vec![format!("{violation:?}")]].concat(),
            }
        }
    }
    seen
}

const CONVERSATION: &[u8] =
    b"CONNECT {\"verbose\":false}\r\nsub\ta.*  q 1\nPUB a.b 5\r\nhe\r\no\r\nPub a.b \t r 0\n\r\n\
    HPUB a r 12 14\r\nNATS/1.0\r\n\r\nhi\r\nUNSUB 1 7\r\nping\r\nPONG\r\n";

#[test]
fn operations_read_back_as_written() {
    let (mut input, mut written) = (CONVERSATION, Vec::new());
    while let Some((operation, length)) = ClientOp::parse(input, 20).unwrap() {
        operation.write(&mut written);
        input = &input[length..];
    }
    let tidy = "CONNECT  {\"verbose\":false}\r\nSUB a.* q 1\r\nPUB a.b 5\r\nhe\r\no\r\nPUB a.b r 0\r\n\r\n\
                HPUB a r 12 14\r\nNATS/1.0\r\n\r\nhi\r\nUNSUB 1 7\r\nPING\r\nPONG\r\n";
    assert_eq!(String::from_utf8(written).unwrap(), tidy);
}

#[test]
fn input_split_anywhere_parses_the_same_even_when_damaged() {
    let mut random = fastrand::Rng::with_seed(6);
    for round in 0..3000 {
        let mut stream = CONVERSATION.to_vec();
        for _ in 0..round % 3 {
            stream[random.usize(..CONVERSATION.len())] = b" \t\r\n09aP"[random.usize(..8)];
        }
        let whole = parse_in_pieces(&stream, || stream.len());
        assert_eq!(parse_in_pieces(&stream, || 1), whole);
        assert_eq!(parse_in_pieces(&stream, || random.usize(1..30)), whole);
    }
}

#[test]
fn the_short_cut_reads_messages_with_headers_as_the_general_parsers_do() {
    let mut random = fastrand::Rng::with_seed(7);
    for round in 0..20_000 {
        let mut damage = |line: &str| {
            let mut stream = format!("{line} 12 14\r\nNATS/1.0\r\n\r\nhi\r\nPING\r\nPING\r\n").into_bytes();
            (0..round % 3).for_each(|_| stream[random.usize(..36)] = b" \t\r\n09aH"[random.usize(..8)]);
            stream
        };
        let (published, sent) = (damage("HPUB a.b"), damage("HMSG a.b 7"));
        assert_eq!(ClientOp::parse(&published, 20), ClientOp::parse_any(&published, 20));
        assert_eq!(ServerOp::parse(&sent), ServerOp::parse_any(&sent));
    }
}

#[test]
fn limits_hold_to_the_byte_and_before_the_rest_arrives() {
    let subscribe = |length: usize| format!("SUB {} 1", "a".repeat(length - 2)).into_bytes();
    assert_eq!(ClientOp::parse(&subscribe(ARGUMENT_BYTES_MAX), 0), Ok(None));
    assert_eq!(ClientOp::parse(&subscribe(ARGUMENT_BYTES_MAX + 1), 0), Err(Violation::LineTooLong));
    assert_eq!(ClientOp::parse(b"PUB a 20\r\n", 20), Ok(None));
    assert_eq!(ClientOp::parse(b"PUB a 21\r\n", 20), Err(Violation::PayloadTooLarge));
    assert_eq!(ClientOp::parse(b"PUX", 20), Err(Violation::UnknownOperation));
}

#[test]
fn a_servers_message_reads_back_as_written() {
    let frame = Frame { subject: b"a", reply: b"r", headers: b"NATS/1.0 503\r\n\r\n", body: b"hi" };
    let mut bytes = Vec::new();
    frame.write_line(Some(b"7"), &mut bytes);
    frame.write_payload(&mut bytes);
    assert_eq!(ServerOp::parse(&bytes), Ok(Some((ServerOp::Message(frame, b"7"), bytes.len()))));
    assert!((0..bytes.len()).all(|end| ServerOp::parse(&bytes[..end]) == Ok(None)));
    assert_eq!(headers::status(frame.headers), Some(503));
    assert_eq!(ServerOp::parse(b"-ERR 'Slow Consumer'\r\n"), Ok(Some((ServerOp::Error(b"Slow Consumer"), 22))));
}

#[test]
fn any_header_block_comes_back_as_sent() {
    for block in [
        &b""[..],
        b"NATS/1.0\r\nA: b\r\n\r\n",
        b"NATS/1.0\r\n\r\n",
        b"NATS/1.0 404\r\n\r\n",
        b"junk",
        b"NATS/1.0\r\n\0\r\n\r\n",
    ] {
        let mut again = Vec::new();
        headers::write_block(headers::to_core(block, &mut Vec::new()), [b""; 2], &mut again);
        assert_eq!(again, block);
    }
}
