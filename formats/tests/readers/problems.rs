use macrotile_formats::{Workload, write_problems};
use macrotile_runtime::{Batching, Complex64, DType, Matrix, Problem, Result, Trans};

use crate::{assert_refused, listed, source};

pub const LIST: &str = "\
group,type,trans_a,trans_b,m,n,k,batch,lda,ldb,ldc,alpha,beta
first,bf16,T,N,96,80,64,1,72,64,100,0.5,-1
second,f32,N,T,5,6,7,3,5,6,5,1,0
";

fn read(text: &str) -> Result<Vec<Workload>> {
    source(text).problems()
}

#[test]
fn columns_reach_the_problem() {
    let problem = Problem::new(DType::Bf16, Trans::LAYOUTS[2], [96, 80, 64]);
    let problem = problem.with_ld(Matrix::A, 72).with_ld(Matrix::C, 100).with_ld(Matrix::D, 100);
    let (alpha, beta) = (0.5.into(), (-1.0).into());
    let first =
        Workload { group: "first".into(), ..Workload::new(problem).with_scalars(alpha, beta) };
    assert!(first.problem.epilogue.reads_c);
    let batched = Problem::new(DType::F32, Trans::LAYOUTS[1], [5, 6, 7]).with_batch(3);
    let second = Workload { group: "second".into(), ..Workload::new(batched) };
    assert_eq!(read(LIST).unwrap(), [first, second]);
    let plain = Workload::new(Problem::new(DType::F32, Trans::default(), [1, 2, 3]));
    assert_eq!(read("k,n,m\n3,2,1").unwrap(), [plain]);
}

#[test]
fn a_list_as_people_save_it_reads_the_same() {
    let saved = [
        format!("\u{feff}{}", LIST.replace('\n', "\r\n")),
        LIST.replace('\n', "\r"),
        LIST.replace(',', ";").replace('.', ","),
        LIST.replace(',', "\t"),
        LIST.replace(',', " , "),
        LIST.replace('\n', ",,\n\n,,,,\n"),
        LIST.replace("trans_a", "Trans A").replace("m,n,k", "M,N,K").replace("bf16,T", "BF16,t"),
        LIST.replace("96", "96.0").replace("80", "\"80\"").replace("72", " \"72\""),
        format!("```csv\n{LIST}```\n"),
        format!("My GEMMs; \"m, n\n\n{LIST}# the end\n"),
    ];
    for text in saved {
        assert_eq!(read(&text).unwrap(), read(LIST).unwrap(), "{text}");
    }
}

#[test]
fn a_bad_row_gets_its_line_and_cause() {
    let cases = [
        ("title\r\nm,n,k\r\n\r\n1,2,3\r\n\r\n1,-2,3", "file:6: n: \"-2\" is not a whole number"),
        ("m;n;k\n4.000;2;3", "file:2: m: \"4.000\" is not a whole number"),
        ("m,n,k\n1,024,2,3", "file:2: the row has 4 cells, and the header has 3"),
        ("m,n,k,batch\n1,2,3", "file:2: the row has 3 cells"),
        ("m,n,k\n1,2,3\n#REF!,2,3", "file:3: m: \"#REF!\" is not a whole number"),
        ("M,N,K,q_dtype_w\n1,2,3,int8\n1,x,3,int8", "file:3: n: \"x\" is not a whole number"),
        ("m,n,k\n1,,3", "file:2: n is empty"),
        ("m,n,k,lda\n8,2,3,4", "file:2: bad lda: it is 4, and must be at least 8"),
        ("m,n,k,alpha\n8,2,3,1+2i", "file:2: alpha: \"1+2i\" is complex, and f32 is not"),
        ("m,n,k,bacth\n1,2,3,4", "file:1: unknown column \"bacth\"; did you mean batch?"),
        ("m,n,k,M\n1,2,3,4", "file:2: m is \"1\", but M is \"4\""),
        ("m,n,k,trans,trans_a\n1,2,3,TN,N", "file:2: trans is TN, but trans_a is N"),
        ("m,n,k,transB,trans\n1,2,3,T,TN", "file:2: trans is TN, but trans_b is T"),
        ("m,n,k,a_type,b_type\n1,2,3,h,s", "file:2: bad b: it is f32, and the other factor"),
        ("m,n,k,type\n1,2,3,fp8", "file:2: type: \"fp8\" is ambiguous"),
        ("group,m,n,k\nTotal,1,2,3", "file:2: a row of totals is not a problem"),
        ("m,n,k\n", "file:1: no problems follow the header"),
        ("m,n\n1,2", "file: no header names the columns m, n and k"),
    ];
    for (text, message) in cases {
        assert_refused(read(text), message);
    }
}

#[test]
fn equal_rows_merge_only_where_they_are_counted() {
    let counts = |text| read(text).unwrap().iter().map(|row| row.count).collect::<Vec<_>>();
    assert_eq!(counts("m,n,k,count\n1,2,3,4\n2,2,3,1\nm,n,k,count\n1,2,3,5"), [9, 1]);
    assert_eq!(counts("m,n,k\n1,2,3\n1,2,3"), [1, 1]);
}

#[test]
fn a_written_list_reads_back_and_holds_no_formula() {
    let mut list = read(LIST).unwrap();
    (list[0].group, list[0].problem.output, list[0].count) = ("=1+1, \"x\"".into(), DType::F32, 7);
    (list[1].group, list[1].problem.b.layout.stride) = ("#2".into(), 0);
    let complex = Problem::new(DType::C32, "CN".parse().unwrap(), [2, 3, 4]).with_batch(2);
    let pointers = Workload::new(Problem { batching: Batching::Pointers, ..complex });
    list.push(Workload { alpha: Complex64::new(1.0, -2.0), ..pointers });
    let text = write_problems(&list);
    assert!(text.contains("\n\"'=1+1"), "{text}");
    assert_eq!(read(&text).unwrap(), list);
}

#[test]
fn other_tools_names_for_types_and_columns_are_read() {
    let cases = [
        (
            "type,m,n,k\ntorch.bfloat16,8,8,8\nhalf,8,8,8\nfp32,8,8,8",
            "bf16 NN 8x8x8; f16 NN 8x8x8; f32 NN 8x8x8",
        ),
        ("m,n,k,a_type,b_type,c_type,d_type\n1,2,3,f16_r,h,s,f32_r", "f16 to f32 NN 1x2x3"),
        ("B,M,N,K,dtype,out_dtype\n5,1,2,3,np.int8,float32", "i8 to f32 NN 1x2x3 batch 5"),
        ("m,n,k,trans,trans_a\n1,2,3,TN,t", "f32 TN 1x2x3"),
    ];
    for (text, problems) in cases {
        assert_eq!(listed(&read(text).unwrap()).join("; "), problems);
    }
}

#[test]
fn joined_lists_each_follow_their_own_header() {
    let text = "m,n,k\n1,2,3\nk,n,m,type\n1,2,3,f16\n";
    assert_eq!(listed(&read(text).unwrap()), ["f32 NN 1x2x3", "f16 NN 3x2x1"]);
    assert_eq!(source(text).columns(), ["m", "n", "k", "type"]);
}

#[test]
fn a_trace_that_was_cut_anywhere_keeps_its_whole_rows_and_gains_none() {
    let start = "type,output,trans_a,trans_b,m,n,k,batch,batching,lda,ldb,ldc,ldd,\
                 stride_a,stride_b,stride_c,stride_d,beta,count\n\
                 f32,f32,T,N,8,1,8,1,single,8,8,8,8,0,0,0,0,0,1\n";
    let cut = "f32,f32,N,N,79,8,8,1,single,96,8,96,96,0,0,0,0,0,16";
    let later = "bf16,f32,N,N,2,8,8,1,single,2,8,2,2,0,0,0,0,0,4\n";
    for end in 1..=cut.len() {
        let cut = &cut[..end];
        let found = |text: String| source(&text).contents(None).unwrap().solutions;
        let (last, joined) =
            (found(format!("{start}{cut}")), found(format!("{start}{cut}{later}")));
        assert_eq!(listed(&last.problems), ["f32 TN 8x1x8"], "{cut}");
        assert_eq!(listed(&joined.problems), ["f32 TN 8x1x8", "bf16 to f32 NN 2x8x8 x4"], "{cut}");
        assert_eq!([last.rejected[0].line, joined.rejected[0].line], [3, 3]);
    }
    assert_eq!(read(&format!("{start}f32,f32,N\n{later}")).unwrap().len(), 2);
}
