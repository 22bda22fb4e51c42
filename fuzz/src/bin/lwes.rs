//! A datagram, or a journal.

#![no_main]

use bellwire::lwes::journal::Reader;
use bellwire::lwes::{Event, Receipt};
use bellwire_fuzz::assert_crosses;
use bellwire_lwes::print::{self, Style};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(event) = Event::parse(input) {
        print::event(&event, Style::Quoted, &mut Vec::new());
        assert_crosses(&event.to_value());
        let receipt = Receipt { time: 1, sender: "127.0.0.1:1".parse().unwrap() };
        Event::parse(receipt.stamp(event, &mut Vec::new()).as_bytes()).unwrap();
    }
    let mut journal = Reader::new(std::io::Cursor::new(input.to_vec())).unwrap();
    while let Ok(Some(record)) = journal.next_record() {
        record.write(&mut Vec::new());
    }
});
