# Candidates for packed weights and block scales, which every architecture has beside its own. The
# weights are A, so n counts tokens. A tile that an architecture has no room for is left out there.
format: 1
solutions:
  # Few tokens. One stage lets several blocks share a compute unit, and so keeps more loads in flight.
  - type: [f16, bf16]
    output: all
    trans: [TN, TT]
    quantisation: &formats [int4, int4_zeros, int8, f8e4m3, mxfp4]
    macro_tile: [[64, 16, 128], [64, 32, 64], [64, 64, 32]]
    stages: 1
    guarded: true
    stream_k: [false, true]
  - type: [f16, bf16]
    output: all
    trans: [TN, TT]
    quantisation: *formats
    macro_tile: [[128, 128, 32], [128, 64, 32]]
    guarded: true
  # An iteration's sums are kept apart from the totals, which takes twice the registers.
  - &blocks
    type: [f8e4m3, f8e5m2, f8e4m3fnuz, f8e5m2fnuz]
    output: all
    quantisation: blocks
    macro_tile: [[64, 16, 64], [64, 64, 32]]
    guarded: true
    stream_k: [false, true]
  - {<<: *blocks, macro_tile: [128, 64, 32], stream_k: false}
