//! Files that have been through a terminal, a web page, a spreadsheet or a script.

use macrotile_formats::{Kind, Source};

use crate::{assert_refused, benches::RESULTS, listed, read_log, source, traces::TRACE};

#[test]
fn colour_codes_and_no_break_spaces_change_nothing() {
    let fp8 = "Device ID 0 : AMD Instinct MI350X gfx950\nhipblaslt-bench -m 8 -r f8_r --d_type h\n";
    let solutions = "type: f32\ntrans: NN\nsolutions:\n  - macro_tile: [32, 32, 16]\n";
    for text in [TRACE, RESULTS, fp8, solutions, "group,m,n,k\nmy layer,1,2,3\n"] {
        let read = |text: &str| source(text).contents(None).unwrap().solutions;
        let coloured = text.lines().map(|line| format!("\x1b[1;32m{line}\x1b[0m\n"));
        assert_eq!(read(&String::from_iter(coloured)), read(text), "{text}");
        assert_eq!(read(&text.replace(' ', "\u{a0}")), read(text), "{text}");
    }
}

#[test]
fn a_tunable_op_line_with_a_damaged_operation_is_rejected() {
    let whole = "GemmTunableOp_Half_NN,nn_3_4_5";
    for damaged in [
        "Gemm Tunable Op Half Tn,Tn 96 80 64 Ld 64 64 96",
        "a, b, c,tn_96_80_64",
        "unableOp_Half_TN,tn_96_80_64",
        "ConvTunableOp_Half_TN,tn_96_80_64,Default,0.1",
        "\"\";\"tn_96_80_64\";\"Default\";\"0,1\";;",
    ] {
        for (text, line) in [(format!("{damaged}\n{whole}"), 1), (format!("{whole}\n{damaged}"), 2)]
        {
            let found = read_log(&text);
            assert_eq!(listed(&found.problems), ["f16 NN 3x4x5"], "{text}");
            assert_eq!(found.rejected[0].line, line, "{text}");
            assert!(found.rejected[0].reason.contains("names no operation"), "{text}");
        }
    }
    let list = "# tunableop_results.csv,tn_1_2_3\ntype,group,m,n,k\nf16,tn_1_2_3,1,2,3\n";
    assert_eq!(listed(&source(list).problems().unwrap()), ["f16 NN 1x2x3"]);
}

#[test]
fn a_size_may_have_an_exponent_if_no_digit_is_lost() {
    let list = "m;n;k\n4.096000000000000000e+03;8E+00;1,28E2\n";
    assert_eq!(listed(&source(list).problems().unwrap()), ["f32 NN 4096x8x128"]);
    for size in ["4.10E+03", "1e3", "1.25e1", "10e-1", "8e", "e0"] {
        let message = format!("file:2: m: \"{size}\" is not a whole number");
        assert_refused(source(&format!("m,n,k\n{size},2,3\n")).problems(), &message);
    }
}

#[test]
fn json_with_sorted_keys_on_one_line_is_known_by_its_name() {
    let json = br#"{"arch": "gfx942", "entries": [], "format": 3, "solutions": []}"#;
    assert_eq!(Source::new("mine.json", json).contents(None).unwrap().kind, Kind::Logic);
}
