use bellwire::lwes::{Address, Builder, Emitter};

use super::*;

pub fn emit() -> Operation {
    Operation::new("an LWES event", &[Publish("lwes.A")], "", |stage| {
        let mut emitter = Emitter::connect(&Address::new(stage.site.lwes.parse().unwrap())).unwrap();
        Box::new(move |stage| {
            stage.sees_published("lwes.A", |mark| {
                emitter.emit(Builder::new("A").set("mark", mark).finish().unwrap()).unwrap();
                String::new()
            })
        })
    })
}
