# Candidates for the MI350. A tile costs a kernel for each type, output and transpose, so most
# have only the guarded twin, whose main loop is the same. `stream_k` costs no kernel, and
# `vector_width: [1, 1]` reads any alignment in place.
format: 1
solutions:
  - type: f16
    output: f16
    macro_tile: [256, 256, 64]
    stages: 1
    stream_k: [false, true]
  - type: f16
    output: f16
    trans: [NN, TN]
    macro_tile: [256, 224, 64]
    waves: [4, 2]
    stages: 1
    guarded: true
  - type: f16
    output: f16
    macro_tile: [[256, 128, 32], [128, 128, 64], [128, 64, 64], [64, 128, 64]]
    occupancy: 2
    stream_k: [false, true]
    guarded: true
  - type: f16
    output: f16
    macro_tile: [[64, 64, 64], [32, 32, 64], [64, 16, 128], [16, 64, 128]]
    stages: 1
    stream_k: [false, true]
    guarded: true
  - type: f16
    output: f16
    trans: [NN, TN]
    macro_tile: [[64, 32, 64], [32, 16, 128]]
    stages: 1
    stream_k: [false, true]
    guarded: true
  - type: f16
    output: f16
    macro_tile: [128, 64, 32]
    occupancy: 2
    vector_width: [1, 1]
    guarded: true

  - type: bf16
    output: bf16
    macro_tile: [256, 256, 64]
    stages: 1
    stream_k: [false, true]
  - type: bf16
    output: bf16
    trans: [NN, TN]
    macro_tile: [256, 224, 64]
    waves: [4, 2]
    stages: 1
    guarded: true
  - type: bf16
    output: bf16
    macro_tile: [[256, 128, 32], [128, 128, 64], [128, 64, 64], [64, 128, 64]]
    occupancy: 2
    stream_k: [false, true]
    guarded: true
  - type: bf16
    output: bf16
    macro_tile: [[64, 64, 64], [32, 32, 64], [64, 16, 128], [16, 64, 128]]
    stages: 1
    stream_k: [false, true]
    guarded: true
  - type: bf16
    output: bf16
    trans: [NN, TN]
    macro_tile: [[64, 32, 64], [32, 16, 128]]
    stages: 1
    stream_k: [false, true]
    guarded: true
  - type: bf16
    output: bf16
    macro_tile: [128, 64, 32]
    occupancy: 2
    vector_width: [1, 1]
    guarded: true

  - type: [f16, bf16]
    output: f32
    macro_tile: [[128, 128, 64], [64, 64, 64]]
    occupancy: 2
    stream_k: [false, true]
    guarded: true

  - type: [f32, tf32]
    macro_tile: [[128, 128, 32], [64, 64, 32], [32, 32, 32]]
    occupancy: 2
    stream_k: [false, true]
    guarded: true
  - type: f32
    macro_tile: [128, 64, 16]
    occupancy: 2
    vector_width: [1, 1]
    guarded: true
  # bf16 slices, where the workspace allows. Their six products run at 2.7 times f32's rate.
  - type: f32
    slices: true
    macro_tile: [128, 128, 32]
    waves: [2, 4]
    stream_k: [false, true]
    guarded: true
  - type: c32
    slices: true
    macro_tile: [128, 64, 32]
    waves: [4, 2]
    guarded: true
  - type: f64
    macro_tile: [[128, 128, 16], [64, 64, 16], [32, 32, 16]]
    occupancy: 2
    stream_k: [false, true]
    guarded: true
  - type: f64
    macro_tile: [64, 64, 16]
    occupancy: 2
    vector_width: [1, 1]
    guarded: true
  - type: c32
    macro_tile: [[128, 64, 16], [32, 32, 16]]
    occupancy: 2
    stream_k: [false, true]
    guarded: true
  - type: c64
    macro_tile: [[64, 64, 8], [32, 32, 8]]
    occupancy: 2
    stream_k: [false, true]
    guarded: true

  # 8-bit models keep both operands contiguous along k, which is TN.
  - type: [f8e4m3, f8e5m2]
    output: bf16
    trans: TN
    macro_tile: [256, 256, 128]
    stages: 1
    guarded: true
  - type: [f8e4m3, f8e5m2]
    output: bf16
    macro_tile: [128, 128, 64]
    occupancy: 2
    stream_k: [false, true]
    guarded: true
  - type: [f8e4m3, f8e5m2]
    output: bf16
    trans: TN
    macro_tile: [[64, 16, 256], [64, 64, 128]]
    stream_k: [false, true]
    guarded: true
  - type: [f8e4m3, f8e5m2]
    output: bf16
    trans: TN
    macro_tile: [64, 64, 64]
    vector_width: [1, 1]
    guarded: true
  - type: [f8e4m3, f8e5m2]
    output: [f16, f32]
    trans: TN
    macro_tile: [128, 128, 64]
    occupancy: 2
    stream_k: [false, true]
    guarded: true
  - type: [f8e4m3, f8e5m2]
    output: [f16, f32]
    trans: TN
    macro_tile: [64, 64, 128]
    stream_k: [false, true]
    guarded: true
  - type: i8
    output: i32
    trans: TN
    macro_tile: [256, 256, 128]
    stages: 1
    guarded: true
  - type: i8
    output: i32
    macro_tile: [128, 128, 64]
    occupancy: 2
    stream_k: [false, true]
    guarded: true
  - type: i8
    output: i32
    trans: TN
    macro_tile: [[64, 16, 256], [64, 64, 128]]
    stream_k: [false, true]
    guarded: true
  - type: i8
    output: i32
    trans: TN
    macro_tile: [64, 64, 64]
    vector_width: [1, 1]
    guarded: true
  - type: i8
    output: [i8, bf16, f16, f32]
    trans: TN
    macro_tile: [128, 128, 64]
    occupancy: 2
    stream_k: [false, true]
    guarded: true
  - type: i8
    output: [i8, bf16, f16, f32]
    trans: TN
    macro_tile: [64, 64, 128]
    stream_k: [false, true]
    guarded: true
  # These are widened to bf16 on their way into LDS.
  - type: [f8e4m3fnuz, f8e5m2fnuz]
    output: bf16
    trans: TN
    macro_tile: [[128, 128, 32], [64, 64, 64]]
    occupancy: 2
    stream_k: [false, true]
    guarded: true

  # Block scales on the matrix unit's own fp8. A deep tile scales its sums less often.
  - type: [f8e4m3, f8e5m2]
    trans: TN
    quantisation: blocks
    macro_tile: [[128, 128, 128], [64, 64, 128], [64, 16, 128]]
    stream_k: [false, true]
    guarded: true
