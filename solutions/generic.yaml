# Candidates for an architecture without a file of its own. Every tile here needs at most 48 KiB
# of LDS and no particular instruction. `vector_width: [1, 1]` reads any alignment in place.
format: 1
solutions:
  - type: &narrow [f16, bf16, f8e4m3, f8e5m2, f8e4m3fnuz, f8e5m2fnuz, i8]
    macro_tile: [[128, 128, 32], [64, 64, 32], [32, 32, 32]]
  - type: *narrow
    macro_tile: [64, 64, 32]
    vector_width: [1, 1]
  - type: *narrow
    macro_tile: [32, 32, 32]
    stream_k: true

  - type: [f32, tf32]
    macro_tile: [128, 128, 16]
  - type: &wide [f32, tf32, f64, c32]
    macro_tile: [[64, 64, 16], [32, 32, 16]]
  - type: *wide
    macro_tile: [64, 64, 16]
    vector_width: [1, 1]
  - type: *wide
    macro_tile: [32, 32, 16]
    stream_k: true

  - type: c64
    macro_tile: [[64, 32, 8], [32, 32, 8]]
    vector_width: [1, 1]
  - type: c64
    macro_tile: [32, 32, 8]
    stream_k: true
