//! `git team spec`. The DOCX and PDF fixtures are LibreOffice Writer exports of `login.md`.

use std::io::{Cursor, Write};

use pdf_extract::{Document, Object, Stream, dictionary};
use serde_json::{Value, json};

use crate::support::env::{CommandOutput, TestEnv};

fn read_fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/fixtures/specs/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Writes `content` to the file `name` outside any repository, and runs `spec --json` on it.
fn run_spec(name: &str, content: impl AsRef<[u8]>) -> CommandOutput {
    let env = TestEnv::new();
    env.get_directory(&env.root).write_file(name, content);
    env.get_directory(&env.root).run_team(&format!("spec {name} --json"))
}

fn collect_field(spec: &Value, array_key: &str, pointer: &str) -> Vec<Value> {
    spec[array_key]
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| entry.pointer(pointer).unwrap().clone())
        .collect()
}

fn extract_requirement_texts(output: CommandOutput) -> Vec<Value> {
    collect_field(&output.assert_success().parse_json(), "requirements", "/text")
}

/// Builds a PDF from one content stream per page, with the font `F` and a recursive form `Loop`.
fn build_pdf(pages: &[&str]) -> Vec<u8> {
    let mut document = Document::with_version("1.5");
    let page_tree_id = document.new_object_id();
    let form_id = document.new_object_id();
    let font = dictionary! {"Type" => "Font", "Subtype" => "Type1", "BaseFont" => "Helvetica"};
    let image_id =
        document.add_object(Stream::new(dictionary! {"Subtype" => "Image"}, b"(((".into()));
    let recursive_form = Stream::new(dictionary! {"Subtype" => "Form"}, b"/Loop Do".into());
    document.objects.insert(form_id, recursive_form.into());
    let add_page = |content: &&str| {
        let content = document.add_object(Stream::new(dictionary! {}, content.as_bytes().into()));
        document
            .add_object(
                dictionary! {"Type" => "Page", "Parent" => page_tree_id, "Contents" => content},
            )
            .into()
    };
    let page_references: Vec<Object> = pages.iter().map(add_page).collect();
    let xobjects = dictionary! {"Scan" => image_id, "Loop" => form_id};
    let page_tree = dictionary! {
        "Type" => "Pages", "Count" => page_references.len() as i64, "Kids" => page_references,
        "MediaBox" => [0, 0, 600, 800].map(Object::from).to_vec(),
        "Resources" => dictionary! {"Font" => dictionary! {"F" => font}, "XObject" => xobjects},
    };
    document.objects.insert(page_tree_id, page_tree.into());
    let catalog_id =
        document.add_object(dictionary! {"Type" => "Catalog", "Pages" => page_tree_id});
    document.trailer.set("Root", catalog_id);
    let mut bytes = Vec::new();
    document.save_to(&mut bytes).unwrap();
    bytes
}

/// Returns a PDF text object that draws `text` in a 10-point font, downward from `top_y`.
fn build_text_object(top_y: u32, text: &str) -> String {
    let text_operators: String = text.lines().map(|line| format!("({line}) ' ")).collect();
    format!("BT /F 10 Tf 12 TL 50 {top_y} Td {text_operators} ET ")
}

fn build_zip(name: &str, content: &[u8]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(content).unwrap();
    archive.finish().unwrap().into_inner()
}

#[test]
fn all_formats_yield_same_requirements() {
    let expected = [
        "The service must lock an account after five wrong passwords in a row.",
        "It should say so by e-mail.",
        "The audit log shall hold:",
        "the time of each attempt",
        "the address that it came from",
        "Sign out from every device",
        "A session must end after 30 minutes without use.",
        "Remember the last café that was chosen",
        "Answer a sign-in within 300 ms, even at noon when every till in the country is busy at once",
    ];
    let priorities = ["must", "should", "must", "must", "must", "unstated", "must", "may", "must"];
    for (name, unit, positions) in [
        ("login.md", "line", [9, 10, 12, 14, 15, 19, 20, 24, 25]),
        ("login.txt", "line", [10, 16, 19, 21, 23, 27, 28, 33, 34]),
        ("login.docx", "paragraph", [5, 5, 6, 7, 8, 10, 11, 16, 19]),
        ("login.pdf", "page", [1, 1, 1, 1, 1, 2, 2, 2, 2]),
    ] {
        let spec = run_spec(name, read_fixture(name)).assert_success().parse_json();
        assert_eq!(collect_field(&spec, "requirements", "/text"), expected, "{name}");
        assert_eq!(collect_field(&spec, "requirements", "/priority"), priorities, "{name}");
        assert_eq!(
            collect_field(&spec, "requirements", &format!("/citation/{unit}")),
            positions,
            "{name}"
        );
        let questions = ["Who unlocks an account?", "The wording of the e-mail"];
        assert_eq!(collect_field(&spec, "questions", "/text"), questions, "{name}");
        let requirements = &spec["requirements"];
        assert_eq!(
            [&requirements[0]["kind"], &requirements[5]["kind"]],
            ["security", "functional"],
            "{name}"
        );
        assert_eq!(
            [&requirements[8]["id"], &requirements[8]["label"]],
            ["REQ-009", "FR-2"],
            "{name}"
        );
        assert_eq!(requirements[3]["lead"], expected[2], "{name}");
    }
}

#[test]
fn text_output_groups_requirements_by_heading() {
    let text =
        "# Limits\n\nREQ-001: Ten a minute. No more.\n\nIt should\x1b[2J log. The level is TBD.\n";
    let env = TestEnv::with_files(&[("a.md", text)]);
    assert_eq!(
        env.run_team("spec a.md").assert_success().stdout,
        "\nLimits\nREQ-001  unstated, functional, line 3\n  Ten a minute. No more.\n\
         REQ-002  should, functional, line 5\n  It should log.\n\n\
         Open questions\nline 5  The level is TBD.\n\n2 requirements (1 should, 1 unstated), 1 open question\n"
    );
}

#[test]
fn encoding_and_line_endings_do_not_affect_requirements() {
    let text = String::from_utf8(read_fixture("login.md")).unwrap();
    let crlf_text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16_bytes: Vec<u8> = crlf_text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let expected = run_spec("a.md", &text).assert_success().parse_json();
    assert_eq!(run_spec("a.md", crlf_text).assert_success().parse_json(), expected);
    assert_eq!(run_spec("a.md", utf16_bytes).assert_success().parse_json(), expected);
}

#[test]
fn code_comments_and_deleted_text_are_not_requirements() {
    let text = "```\nx must be 1\n```\n<!-- You must fill this in. -->\n\n~~It must beep.~~\n\n\
        ## What you should know\n\nShould it beep?\n\n> It **must**\n> flash.\n";
    assert_eq!(extract_requirement_texts(run_spec("a.md", text)), ["It **must** flash."]);
    let rfc_text = "The words \"MUST\", \"SHOULD\" and \"MAY\" are to be interpreted as in RFC 2119.\n\n\
        One must wonder.  A peer MAY wait.\n";
    assert_eq!(extract_requirement_texts(run_spec("a.txt", rfc_text)), ["A peer MAY wait."]);
    let lowercase_keyword_text = format!("{rfc_text}\nIt must beep.\n\nIt must flash.\n");
    assert_eq!(extract_requirement_texts(run_spec("a.txt", lowercase_keyword_text)).len(), 4);
    let body = "<document><p><r><t>It must </t></r><del><r><delText>never </delText></r></del>\
        <r><rPr><vanish/></rPr><t>not </t></r><ins><r><t>fl</t></r></ins><r><t>ash &amp; go.</t></r></p>\
        <p><moveFrom><r><t>It must move.</t></r></moveFrom></p></document>";
    assert_eq!(
        extract_requirement_texts(run_spec(
            "a.docx",
            build_zip("word/document.xml", body.as_bytes())
        )),
        ["It must flash & go."]
    );
}

#[test]
fn sentence_is_joined_across_page_break_without_header_and_footer() {
    let build_page = |number, body| {
        build_text_object(780, "Acme must not share this")
            + &build_text_object(700, body)
            + &build_text_object(40, &format!("Acme {number} of 3"))
    };
    let pages = [
        build_page(
            1,
            "A package is a file. Every file that arrives must be checked as a pack-\nage by the",
        ),
        build_page(2, "Gateway before use."),
        "/Scan Do".into(),
    ];
    let output = run_spec("a.pdf", build_pdf(&pages.each_ref().map(String::as_str)))
        .assert_stderr_contains("no text on page 3");
    assert_eq!(output.parse_json()["requirements"][0]["citation"]["page"], 1);
    assert_eq!(output.parse_json()["unread_pages"], json!([3]));
    let sentence =
        "Every file that arrives must be checked as a package by the Gateway before use.";
    assert_eq!(extract_requirement_texts(output), [sentence]);
}

#[test]
fn word_spacing_is_preserved_with_font_width_ranges() {
    let mut document = Document::load_mem(&build_pdf(&[
        "BT /F 10 Tf <00410042> Tj 13 0 Td <0043004400450046> Tj ET",
    ]))
    .unwrap();
    let unicode_map = "1 begincodespacerange <0000> <FFFF> endcodespacerange 6 beginbfchar <0041> <0049> \
        <0042> <0074> <0043> <006D> <0044> <0075> <0045> <0073> <0046> <0074> endbfchar";
    let unicode_map = document.add_object(Stream::new(dictionary! {}, unicode_map.into()));
    let descendant_font = document.add_object(dictionary! {
        "CIDSystemInfo" => dictionary! {}, "FontDescriptor" => dictionary! {},
        "W" => [65, 70, 500].map(Object::from).to_vec(),
    });
    let font = dictionary! {
        "Subtype" => "Type0", "BaseFont" => "Any", "Encoding" => "Identity-H",
        "DescendantFonts" => vec![descendant_font.into()], "ToUnicode" => unicode_map,
    };
    let page_tree = document.get_dictionary_mut((1, 0)).unwrap();
    page_tree.set("Resources", dictionary! {"Font" => dictionary! {"F" => font}});
    let mut bytes = Vec::new();
    document.save_to(&mut bytes).unwrap();
    assert_eq!(extract_requirement_texts(run_spec("a.pdf", bytes)), ["It must"]);
}

#[test]
fn credential_in_document_is_redacted() {
    let text = format!("It must send ghp_{} each time.", "a1B2c3".repeat(6));
    assert_eq!(
        extract_requirement_texts(run_spec("a.txt", text)),
        ["It must send [redacted] each time."]
    );
}

#[test]
fn unreadable_file_is_rejected_with_cause() {
    let valid_pdf = read_fixture("login.pdf");
    let valid_docx = read_fixture("login.docx");
    let encrypted_docx = b"\xd0\xcf\x11\xe0 E\0n\0c\0r\0y\0p\0t\0e\0d\0P\0a\0c\0k\0a\0g\0e";
    let build_docx = |xml: &[u8]| build_zip("word/document.xml", xml);
    for (name, content, expected_code, expected_message) in [
        ("a.pdf", build_pdf(&["/Scan Do"]), "scanned-spec", "scanned"),
        ("a.pdf", read_fixture("encrypted.pdf"), "encrypted-spec", "is encrypted"),
        ("a.pdf", valid_pdf[..valid_pdf.len() / 2].into(), "corrupt-spec", "is corrupt"),
        ("a.pdf", b"It must be a PDF.".into(), "corrupt-spec", "is corrupt"),
        ("a.pdf", build_pdf(&["BT (It must have a font.) Tj ET"]), "corrupt-spec", "page 1"),
        ("a.pdf", build_pdf(&["/Loop Do"]), "corrupt-spec", "is corrupt"),
        ("a.doc", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1".into(), "unsupported-spec", "old .doc"),
        ("a.docx", encrypted_docx.into(), "encrypted-spec", "is encrypted"),
        ("a.docx", valid_docx[..valid_docx.len() / 2].into(), "corrupt-spec", "is corrupt"),
        ("a.docx", build_docx(b"<document><p><t>It must"), "corrupt-spec", "is corrupt"),
        ("a.docx", build_docx(&vec![b' '; 65 << 20]), "large-spec", "limit of 64 MiB"),
        ("a.docx", build_docx(&b"<p>".repeat(2000)), "large-spec", "nests deeper"),
        ("a.odt", build_zip("content.xml", b""), "unsupported-spec", "no Word document"),
        ("a.txt", b"It must\ncaf\xe9".into(), "unsupported-spec", "not UTF-8 text, at line 2"),
        ("a.md", Vec::new(), "no-requirements", "is empty"),
        ("a.md", b"Nice weather.".into(), "no-requirements", "states no requirements"),
    ] {
        let output =
            run_spec(name, content).assert_exit_code(2).assert_stdout_contains(expected_message);
        assert_eq!(output.parse_json()["error"]["code"], expected_code, "{output:?}");
        assert!(!output.stderr.contains("panicked"), "{output:?}");
    }
    TestEnv::new()
        .run_team("spec gone.md")
        .assert_exit_code(2)
        .assert_stderr_contains("cannot read gone.md");
}

#[test]
fn corrupted_pdf_is_parsed_or_rejected_without_panic() {
    let valid_pdf = build_pdf(&[
        &build_text_object(700, "It must work.\nIt shall last."),
        &build_text_object(700, "It must end."),
    ]);
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..60 {
        let mut corrupted_pdf = valid_pdf.clone();
        for _ in 0..rng.usize(1..4) {
            corrupted_pdf[rng.usize(..valid_pdf.len())] = rng.choice(*b"09 /<>[]()R-\xff").unwrap();
        }
        let output = run_spec("a.pdf", corrupted_pdf);
        assert!(
            matches!(output.exit_code, Some(0 | 2)) && !output.stderr.contains("panicked"),
            "{output:?}"
        );
        assert!(output.exit_code == Some(2) || !extract_requirement_texts(output).is_empty());
    }
}
