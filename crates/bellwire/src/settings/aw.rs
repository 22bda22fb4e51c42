use std::path::Path;

use bellwire_aw::{Definitions, EventType, Group, Shape, adl, names};

use super::table::{Item, Read, Table};

/// Paths in the file at `path` are relative to it.
pub(super) fn read(table: &mut Table<'_>, definitions: &mut Definitions, path: &Path) -> Read<()> {
    for (name, item) in table.get("groups").map(Item::named).transpose()?.into_iter().flatten() {
        if !names::is_client(name) {
            return Err(item.error("a group's name is 1 to 255 bytes, with none of @ / \\ and no # at its start"));
        }
        definitions.groups.insert(name.into(), item.table(read_group)?);
    }
    for (name, item) in table.get("types").map(Item::named).transpose()?.into_iter().flatten() {
        if !names::is_type(name) {
            return Err(item.error("expected a type's name, such as \"Shop::Order\""));
        }
        definitions.types.insert(name.into(), item.table(read_type)?.into());
    }
    for item in table.get("adl").map(|list| list.list(Ok)).transpose()?.into_iter().flatten() {
        let file = path.with_file_name(item.text()?);
        let text =
            std::fs::read_to_string(&file).map_err(|error| item.error(format_args!("cannot read it: {error}")))?;
        adl::read(&text, definitions).map_err(|error| error.in_file(file.display()))?;
    }
    Ok(())
}

fn storage(item: Item<'_>) -> Read<bool> {
    item.choice(&[("volatile", false), ("guaranteed", true)])
}

fn read_group(table: &mut Table<'_>) -> Read<Group> {
    let mut group = Group::default();
    let name = |item: Item<'_>| match item.text()? {
        name if names::is_type_or_wildcard(name) => Ok(name.to_owned()),
        _ => Err(item.error("expected a type such as \"Shop::Order\", or a wildcard such as \"Shop::*\"")),
    };
    table.set("life_cycle", &mut group.explicit_destroy, |item| {
        item.choice(&[("destroy-on-disconnect", false), ("explicit-destroy", true)])
    })?;
    table.set("storage", &mut group.guaranteed, storage)?;
    table.set("publish", &mut group.publish, |list| list.list(name))?;
    table.set("subscribe", &mut group.subscribe, |list| list.list(name)).map(|()| group)
}

fn read_type(table: &mut Table<'_>) -> Read<EventType> {
    let mut made = EventType { guaranteed: false, time_to_live: Default::default(), fields: Shape::Struct(Vec::new()) };
    table.set("storage", &mut made.guaranteed, storage)?;
    table.set("time_to_live", &mut made.time_to_live, |item| item.timeout().map(Option::unwrap_or_default))?;
    table.set("fields", &mut made.fields, |item| {
        adl::read_fields(item.text()?).map_err(|error| item.error_within(&error))
    })?;
    Ok(made)
}
