//! `bellwire xmlBlaster`, its files, and compression.

use std::io::{Read, Write};

use flate2::Compression;

use super::support::in_own_network;
use super::*;

const SOCKET_ONLY: &str = "<xmlBlaster><node><plugin id='SOCKET' className='org.xmlBlaster.protocol.socket.SocketDriver'>
    <attribute id='port'>0</attribute></plugin><plugin create='false' className='xmlrpc.XmlRpcDriver'/></node></xmlBlaster>";

/// Returns its log up to the start, and its SOCKET address.
fn run(properties: &str, options: &[&str]) -> (Process, String, String) {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("xmlBlaster.properties"), properties).unwrap();
    std::fs::write(directory.path().join("xmlBlasterPlugins.xml"), SOCKET_ONLY).unwrap();
    let process = Process::start(bellwire().arg("xmlBlaster").args(options).current_dir(&directory));
    let log: Vec<_> =
        std::iter::repeat_with(|| process.stderr.next()).take_while(|line| !line.ends_with("ready")).collect();
    let address = log.iter().find_map(|line| line.split_once("SOCKET on ")).unwrap().1.to_owned();
    (process, log.join("\n"), address)
}

#[test]
fn options_override_the_file_and_ignored_keys_are_named() {
    let file = "\u{FEFF}# comment\r\nsite = lab\r\ncluster.node.id=${site}-\\\r\n  1\r\nqueue/history/maxEntries=9\r\n\r\nadmin.port=1\r\n\
                CbProtocolPlugin[RMI][1.0]=off\r\n";
    let (_process, log, address) = run(file, &["-queue/history/maxEntries", "2", "-logging", "FINE"]);
    assert!(
        log.contains("ignored admin.port, logging\n") && log.contains("-bootstrapHostname") && !log.contains("XML-RPC"),
        "{log}"
    );
    let mut client = Client::open(&address).login("joe/1", "").unwrap();
    assert_eq!(attribute(&client.welcome, "name"), "/node/lab-1/client/joe/1");
    client.publish_all("t", &numbers(0..5));
    assert_eq!(client.history("t"), ["4", "3"]);
    assert_eq!(
        Client::open(&address).login("ann", "<callback type='RMI'>rmi://host/x</callback>").err().unwrap(),
        code::CONFIGURATION
    );
}

#[test]
fn mistakes_in_options_are_named() {
    for (options, cause) in [
        (["-plugin/socket/port", "x"], "plugin/socket/port"),
        (["-plugin/socket/SSL", "true"], "TLS is set in a settings file"),
        (["-propertyFile", "missing.properties"], "missing.properties"),
        (["-cluster.node.id", "${cluster.node.id}"], "never end"),
    ] {
        let mut process = Process::start(bellwire().arg("xmlBlaster").args(options));
        process.stderr.find(cause);
        assert_eq!(process.wait().code(), Some(1));
    }
}

#[test]
fn the_usual_ports_are_served_and_one_that_is_taken_stops_nothing() {
    in_own_network(|| {
        let _taken = std::net::TcpListener::bind("127.0.0.1:8080").unwrap();
        for (command, last) in [("serve", "SOCKET on 127.0.0.1:7607"), ("xmlBlaster", "RMI on 127.0.0.1:1099")] {
            let process = Process::start(bellwire().arg(command));
            ["XML-RPC is not served", last, "ready"].iter().for_each(|text| _ = process.stderr.find(text));
            assert!(Client::open("127.0.0.1:7607").login("joe", "").is_ok());
        }
    });
}

fn echoes_small_and_large(client: Client) {
    let mut client = client.login("joe", CALLBACK).unwrap();
    client.subscribe("t", "");
    let contents = ["small".into(), numbers(0..100_000).join(" ")];
    client.publish_all("t", &contents);
    assert!(client.contents(2) == contents);
}

#[test]
fn a_compressed_stream_works() {
    let (_process, _, address) = run("plugin/socket/compress/type=zlib:stream", &[]);
    let mut client = Client::open(&address);
    client.input = Box::new(flate2::read::ZlibDecoder::new(client.input));
    client.output = Box::new(flate2::write::ZlibEncoder::new(client.output, Compression::fast()));
    echoes_small_and_large(client);
}

#[test]
fn compressed_blocks_work() {
    struct Blocks<T>(T, std::io::Cursor<Vec<u8>>);
    impl<T: Write> Write for Blocks<T> {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            let (plain, mut packed) = (&bytes[..bytes.len().min(20_000)], Vec::new());
            flate2::read::ZlibEncoder::new(plain, Compression::fast()).read_to_end(&mut packed)?;
            let [plain_size, packed_size] = [plain.len(), packed.len()].map(|size| (size as u32).to_be_bytes());
            let block = if plain.len() < 100 {
                [&[0], &plain_size[..], plain].concat()
            } else {
                [&[1], &plain_size[..], &packed_size, &packed].concat()
            };
            self.0.write_all(&block).map(|()| plain.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            self.0.flush()
        }
    }
    impl<T: Read> Read for Blocks<T> {
        fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
            if self.1.position() == self.1.get_ref().len() as u64 {
                let mut take = |count: usize| {
                    let mut bytes = vec![0; count];
                    self.0.read_exact(&mut bytes).map(|()| bytes).unwrap()
                };
                let number = |bytes: Vec<u8>| u32::from_be_bytes(bytes.try_into().unwrap()) as usize;
                let (is_packed, size, mut plain) = (take(1) == [1], number(take(4)), Vec::new());
                if is_packed {
                    let packed_size = number(take(4));
                    flate2::read::ZlibDecoder::new(&take(packed_size)[..]).read_to_end(&mut plain)?;
                } else {
                    plain = take(size);
                }
                assert!(plain.len() == size && size <= 20_000);
                self.1 = std::io::Cursor::new(plain);
            }
            self.1.read(buffer)
        }
    }
    let (_process, _, address) = run("", &["-plugin/socket/compress/type", "zlib"]);
    let mut client = Client::open(&address);
    client.input = Box::new(Blocks(client.input, Default::default()));
    client.output = Box::new(Blocks(client.output, Default::default()));
    echoes_small_and_large(client);
}
