# Thin kernels, which every architecture has beside its own candidates. A tile here is one
# thread's, and `stream_k` costs no further kernel.
format: 1
solutions:
  # One for every type and output, so that any k can be split and any stride read in place.
  - &thin {type: [f32, tf32], output: all, main_loop: thin, macro_tile: [4, 4, 4], occupancy: 3, stream_k: [false, true]}
  - {<<: *thin, type: [f16, bf16, i8, f8e4m3, f8e5m2, f8e4m3fnuz, f8e5m2fnuz], occupancy: 2}
  - &wide {<<: *thin, type: [f64, c32], macro_tile: [4, 4, 2], vector_width: [1, 1], occupancy: 2}
  - {<<: *wide, type: c64, macro_tile: [2, 4, 2]}
  # A single column, or a single row.
  - &vector {<<: *thin, type: [f32, tf32], output: default, macro_tile: [1, 4, 16], occupancy: 2}
  - {<<: *vector, trans: [TN, TT], macro_tile: [4, 1, 16]}
  # With a gate, this would spill on CDNA.
  - {<<: *vector, trans: [NN, NT], macro_tile: [4, 1, 16], optional: true}
  - {<<: *vector, type: [f16, bf16], macro_tile: [[4, 1, 8], [1, 4, 8]]}
  - {<<: *vector, type: [f64, c32], macro_tile: [[4, 1, 8], [1, 4, 8]], vector_width: [1, 1]}
  - {<<: *vector, type: c64, macro_tile: [[4, 1, 4], [1, 4, 4]]}
  - {<<: *vector, type: i8, macro_tile: [[4, 1, 8], [1, 4, 8]], optional: true}
  - {<<: *vector, type: [f8e4m3, f8e5m2], macro_tile: [[4, 1, 4], [1, 4, 4]], optional: true}
  # Two of either.
  - {<<: *vector, type: [f16, bf16], macro_tile: [[4, 2, 8], [2, 4, 8]], optional: true}
  # Neighbouring lanes take neighbouring elements, which suits columns that are not aligned.
  - &scalar {<<: *vector, type: [f32, tf32, f16, bf16], macro_tile: [4, 8, 4], vector_width: [1, 1], stream_k: false}
  - {<<: *scalar, type: i8, optional: true}
  - {<<: *scalar, type: [f32, tf32], macro_tile: [2, 8, 4], optional: true}
  # Outer products.
  - &outer {<<: *vector, type: [f32, tf32], macro_tile: [4, 8, 1], stream_k: false}
  - {<<: *outer, type: [f32, tf32, f16, bf16, f64, c32], vector_width: [1, 1], optional: true}
  - &small_outer {<<: *outer, type: c64, macro_tile: [1, 4, 1], vector_width: [1, 1], occupancy: 3, optional: true}
  - {<<: *small_outer, type: f64, macro_tile: [2, 4, 1]}
  - {<<: *small_outer, type: c32, macro_tile: [2, 4, 1], occupancy: 4}
  # One result for each thread, which has the least to do when there is hardly any work.
  - &single {<<: *vector, type: [f32, tf32, f16, bf16, f64, c32, i8, f8e4m3, f8e5m2], macro_tile: [1, 1, 8], occupancy: 3, optional: true}
  - {<<: *single, type: c64, macro_tile: [1, 1, 4]}
