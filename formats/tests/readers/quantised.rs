//! Packed weights, block scales and mixed types in lists, traces and solutions files.

use macrotile_runtime::Arch;

use crate::{assert_refused, listed, read_log, source};

const HEADER: &str = "m,n,k,trans,type,type_b,output,packing,scale_a,scale_b,lda";

#[test]
fn a_list_names_packings_blocks_and_a_second_type() {
    let rows = "8,2,200,TN,bf16,,,INT4_G64,,,\n8,2,200,TN,f16,,,mxfp4,,,256\n\
                8,2,200,NT,f8e4m3,f8e5m2,f8e5m2,none,block_128x128,block_1x128,";
    let expected = [
        "bf16 TN int4 8x2x200 g64",
        "f16 TN mxfp4 8x2x200 g32 lda 256",
        "f8e4m3 by f8e5m2 to f8e5m2 NT block-scaled 8x2x200 + scales",
    ];
    assert_eq!(listed(&source(&format!("{HEADER}\n{rows}")).problems().unwrap()), expected);
}

#[test]
fn a_row_that_no_kernel_takes_gets_its_cause() {
    let cases = [
        ("TN,bf16,,,int3,,,", "packing: \"int3\" is not one of int4, "),
        ("TN,bf16,,,mxfp4_g64,,,", "packing: mxfp4 takes 32, not 64"),
        ("TN,f32,,,int4,,,", "bad type: packed weights are f16 or bf16"),
        ("NN,bf16,,,int4,,,", "bad trans: packed weights run along k"),
        ("TN,bf16,,,int4,,,200", "bad a: each line of a packed weight must start on"),
        ("TN,bf16,,,,block_1x128,block_1x128,", "bad type: block scales are for 8-bit floats"),
        ("TN,f8e4m3,,,,block_1x128,vector,", "bad scale_b: the other factor has block scales"),
        ("TN,f8e4m3,f8e5m2fnuz,,,,,", "bad b: it is f8e5m2fnuz"),
        ("TN,f8e4m3,,f8e4m3fnuz,,,,", "bad output: f8e4m3 inputs give"),
    ];
    for (cells, cause) in cases {
        let text = format!("{HEADER}\n8,2,200,{cells}");
        assert_refused(source(&text).problems(), &format!("file:2: {cause}"));
    }
}

#[test]
fn a_hipblaslt_call_may_mix_its_8_bit_floats() {
    let call = "hipblaslt-bench -m 8 -n 8 -k 8 --a_type f8_fnuz_r --b_type bf8_fnuz_r \
                --c_type bf8_fnuz_r --d_type bf8_fnuz_r";
    assert_eq!(
        listed(&read_log(call).problems),
        ["f8e4m3fnuz by f8e5m2fnuz to f8e5m2fnuz NN 8x8x8"]
    );
}

#[test]
fn a_solution_is_for_the_quantisation_that_it_names() {
    let read = |item: &str| {
        let text = format!("{{output: default, trans: TN, solutions: [{{{item}}}]}}");
        let found = source(&text).solutions(Arch::GFX942)?;
        Ok(Vec::from_iter(found.recipes[0].families.iter().map(ToString::to_string)))
    };
    let packed = read("type: f16, quantisation: [int4, mxfp4], macro_tile: [64, 64, 32]");
    assert_eq!(packed.unwrap(), ["f16 TN int4", "f16 TN mxfp4"]);
    let blocks = read("type: f8e4m3, mixed: true, quantisation: blocks, macro_tile: [64, 64, 32]");
    assert_eq!(blocks.unwrap(), ["f8e4m3 by f8e5m2 TN block-scaled"]);
    let straddling = read("type: f8e4m3, quantisation: blocks, macro_tile: [64, 64, 96]");
    assert_refused(straddling, "file:1: macro_tile: block scales need a depth");
}
