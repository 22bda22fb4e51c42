use super::*;

const KEY: &str = "<key oid='w.oslo' n='3'><station country='NO' x:h='2' xmlns:x='u'>Blindern <b>18</b></station>\
                   <!-- c --><station country='SE'/><or><div>4</div></or></key>";

fn selects(text: &str) -> bool {
    XPath::new(text).unwrap().selects(&Tree::of(KEY).unwrap(), &mut { usize::MAX }).unwrap()
}

#[test]
fn any_hit_in_the_key_selects_it() {
    let hits = [
        "//key",
        "/xmlBlaster/key/@oid",
        "//station[2]",
        "//text()",
        "xmlBlaster/*",
        "//x | //b",
        "(//station)[last()]/@*",
    ];
    let misses = [
        "/",
        "/xmlBlaster",
        "/key",
        "//station[3]",
        "//comment()",
        "//key/..",
        "id('a')",
        "//@oid/following-sibling::*",
    ];
    assert_eq!((hits.map(selects), misses.map(selects)), ([true; 7], [false; 8]));
}

#[test]
fn expressions_have_their_standard_values() {
    for condition in [
        "@oid = \"w.oslo\" and starts-with(@oid, 'w.') and not(contains(@oid, 'x'))",
        "station/@country = 'SE' and station/@country != 'SE' and not(missing = missing) and missing = false()",
        "@n * 2 + 1 = 7 and @n div 2 = 1.5 and -@n mod 2 = -1 and --@n = 3 and 2 < @n and @n <= or/div",
        "or or or and or/div div or/div = 1 and count(*) * count(*) = 9",
        "string(station) = 'Blindern 18' and sum(.//b | .//div) = 22 and string-length() = 12",
        "name(station/@x:h) = 'x:h' and local-name(station/@x:*) = 'h' and name(*[last()]) = 'or'",
        "name(.//b/ancestor::*[1]) = 'station' and or/preceding-sibling::*[1]/@country = 'SE' and count(.//b/following::*) = 3",
        "count(or/preceding::node()) = 5 and count(descendant-or-self::node()) = 9 and count(//station[position() = last()]) = 1",
        "substring('12345', 1.5, 2.6) = '234' and substring('12345', 0 div 0, 3) = '' and substring('é2', 2) = '2'",
        "substring-before('a/b/c', '/') = 'a' and substring-after('a/b/c', '/') = 'b/c' and concat(1, 'b', true()) = '1btrue'",
        "translate('--aaa--', 'abc-', 'ABC') = 'AAA' and normalize-space(' a  b ') = 'a b'",
        "round(-2.5) = -2 and floor(2.5) = 2 and ceiling(2.1) = 3 and string(1 div 0) = 'Infinity' and string(-0) = '0'",
        "string(number('1e3')) = 'NaN' and number(' .5 ') = 0.5 and 'a' = true() and '1.0' = 1 and '1.0' != '1'",
    ] {
        assert!(
            selects(&format!("//key[{condition}]")) && !selects(&format!("//key[not({condition})]")),
            "{condition}"
        );
    }
}

#[test]
fn mistakes_are_named() {
    let deep = format!("{}a{}", "(".repeat(40), ")".repeat(40));
    for (text, cause) in [
        ("//key[", "expected a name"),
        ("", "expected a name"),
        ("//key]", "expected an operator"),
        ("//a['b]", "quote"),
        ("count(//a)", "set of nodes"),
        ("//a[count(1)]", "set of nodes"),
        ("//a[nope()]", "no function nope"),
        ("up::a", "no axis"),
        (&deep, "levels"),
    ] {
        let error = XPath::new(text).err().unwrap();
        assert!(error.code == code::INVALID_QUERY && error.message.contains(cause), "{text}: {error}");
    }
}

#[test]
fn work_is_limited_in_proportion() {
    let wide = Tree::of(&format!("<key>{}</key>", "<a b='c'/>".repeat(10_000))).unwrap();
    let on_wide = |text| XPath::new(text).unwrap().selects(&wide, &mut { usize::MAX });
    assert_eq!(on_wide("//key//a[@b = 'c' and not(@d)][last()]"), Ok(true));
    assert_eq!(on_wide("//*[count(//*[count(//*) > 0]) > 0]"), Err(TooCostly));
}

#[test]
fn no_text_makes_it_panic() {
    let words = [
        "/", "//", "a", "key", "[", "]", "(", ")", "@", "*", "|", "=", "1", ".", "..", "'é'", "-", "::", ":", " or ",
        "text", "sum", ",",
    ];
    let (mut random, tree) = (fastrand::Rng::with_seed(3), Tree::of(KEY).unwrap());
    let texts =
        (0..30_000).map(|_| (0..random.usize(1..9)).map(|_| words[random.usize(..words.len())]).collect::<String>());
    let valid =
        texts.filter_map(|text| XPath::new(&text).ok()).map(|xpath| xpath.selects(&tree, &mut { usize::MAX }).unwrap());
    assert!(valid.count() > 500);
}
