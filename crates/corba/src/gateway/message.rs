//! From a body of any protocol to a `Msg`.

use std::sync::Arc;

use bellwire_core::Event;
use bellwire_core::value::{Kind, Value, ValueError};
use bellwire_giop::any::{self, Encoder, Named, Scalar, Schema};

/// The one field of a `Msg` whose body has no fields.
const WHOLE_BODY: &str = "data";

const SEQUENCES: [(Kind, Scalar, &str); 10] = [
    (Kind::I64, Scalar::LongLong, "LongLongSeq"),
    (Kind::F64, Scalar::Double, "DoubleSeq"),
    (Kind::U8, Scalar::Octet, "OctetSeq"),
    (Kind::Bool, Scalar::Boolean, "BooleanSeq"),
    (Kind::F32, Scalar::Float, "FloatSeq"),
    (Kind::I16, Scalar::Short, "ShortSeq"),
    (Kind::U16, Scalar::UShort, "UShortSeq"),
    (Kind::I32, Scalar::Long, "LongSeq"),
    (Kind::U32, Scalar::ULong, "ULongSeq"),
    (Kind::U64, Scalar::ULongLong, "ULongLongSeq"),
];

/// The module's types, with their repository ids.
pub(super) struct Types {
    module: String,
    msg: Schema,
    sequences: [(Kind, Schema); SEQUENCES.len()],
}

impl Types {
    pub(super) fn new(prefix: &str) -> Self {
        fn named<T>(module: &str, name: &str, content: T) -> Arc<Named<T>> {
            Arc::new(Named { id: format!("{module}/{name}:1.0").into(), name: name.into(), content })
        }
        let module = format!("IDL:{prefix}{}CiscoEventGateway", if prefix.is_empty() { "" } else { "/" });
        let sequence = |name, element: Schema| {
            Schema::Alias(named(&module, name, Schema::Sequence { element: element.into(), bound: 0 }))
        };
        let field =
            named(&module, "MsgField", vec![("name".into(), Schema::Text { bound: 0 }), ("data".into(), Schema::Any)]);
        Self {
            msg: Schema::Struct(named(
                &module,
                "Msg",
                vec![("fields".into(), sequence("MsgFieldSeq", Schema::Struct(field)))],
            )),
            sequences: SEQUENCES.map(|(kind, scalar, name)| (kind, sequence(name, Schema::Scalar(scalar)))),
            module,
        }
    }

    pub(super) fn id(&self, name: &str) -> String {
        format!("{}/{name}:1.0", self.module)
    }

    pub(super) fn write_event(
        &self,
        encoder: &mut Encoder<'_>,
        event: &Event<'_>,
        body: &Value,
    ) -> Result<(), ValueError> {
        encoder.text(str::from_utf8(event.subject).map_err(|_| ValueError::new("the subject is not UTF-8"))?)?;
        let from_corba = event.format.codec == any::CODEC;
        match body {
            Value::Fields(fields) => self.write_msg(encoder, fields, from_corba),
            whole => self.write_msg(encoder, &[(WHOLE_BODY.into(), whole.clone())], from_corba),
        }
    }

    /// A list that no sequence type fits becomes a field for each item.
    fn write_msg(
        &self,
        encoder: &mut Encoder<'_>,
        fields: &[(Arc<str>, Value)],
        from_corba: bool,
    ) -> Result<(), ValueError> {
        let fields = match fields {
            // A supplier's `any` held a `Msg` already.
            [(name, Value::Fields(inner))] if from_corba && &**name == "fields" => inner,
            fields => fields,
        };
        let repeats = |value| self.sequence_for(value).is_none().then_some(value).and_then(items_of);
        encoder
            .writer()
            .u32(fields.iter().map(|(_, value)| repeats(value).map_or(1, <[_]>::len)).sum::<usize>() as u32);
        for (name, value) in fields {
            for item in repeats(value).unwrap_or(std::slice::from_ref(value)) {
                let written = encoder.text(name).and_then(|()| match item {
                    Value::Fields(inner) => self.write_msg(encoder.type_code(&self.msg), inner, from_corba),
                    Value::Ip(address) => encoder.typed_any(&address.to_bits().into(), None),
                    _ => encoder.typed_any(item, self.sequence_for(item)),
                });
                written.map_err(|error| error.in_field(name))?;
            }
        }
        Ok(())
    }

    fn sequence_for(&self, value: &Value) -> Option<&Schema> {
        let kind = match value {
            Value::Bytes(_) => Kind::U8,
            // As no fields at all, an empty list would be lost.
            Value::List(items) if items.is_empty() => Kind::I64,
            Value::List(items) => {
                Kind::of(&items[0]).filter(|&kind| items.iter().all(|item| Kind::of(item) == Some(kind)))?
            }
            _ => return None,
        };
        self.sequences.iter().find_map(|(known, schema)| (*known == kind).then_some(schema))
    }
}

fn items_of(value: &Value) -> Option<&[Value]> {
    if let Value::List(items) = value { Some(items) } else { None }
}
