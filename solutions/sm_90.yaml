# Candidates for H100 and H200. `cluster` halves what a block reads of one operand, and `stream_k`
# and `prefetch` change only the launch, so they cost no further kernel.
format: 1
output: default
solutions:
  # Large f16 and bf16 products.
  - {type: &half [f16, bf16], macro_tile: [[256, 128, 64], [192, 192, 64]], cluster: [1, 2], stream_k: [false, true]}
  - {type: *half, macro_tile: [[192, 128, 64], [128, 128, 64]], cluster: [[1, 2], [2, 1]], stream_k: [false, true]}
  # Other sides fill the last wave better. They need their operand to run along k, and store slowly.
  - {type: *half, trans: [TN, TT], macro_tile: [[224, 128, 64], [160, 128, 64]], cluster: [1, 2], min_size: &deep [0, 0, 512]}
  - {type: *half, trans: TN, macro_tile: [[176, 128, 64], [144, 128, 64]], cluster: [1, 2], min_size: *deep}
  - {type: *half, trans: [TN, NN], macro_tile: [[128, 200, 64], [128, 168, 64]], cluster: [1, 2]}
  - {type: *half, trans: [TN, NN], macro_tile: [128, 96, 64], cluster: [2, 1], stream_k: [false, true]}
  # Few tiles, or many small matrices.
  - {type: *half, macro_tile: [[128, 128, 64], [128, 64, 64], [64, 64, 128]], stream_k: [false, true]}
  - {type: *half, macro_tile: [[128, 64, 128], [64, 64, 128]], cluster: [1, 2], stream_k: [false, true]}
  - {type: *half, trans: NT, macro_tile: [64, 64, 128], cluster: [[1, 4], [2, 2]], stream_k: true, min_size: [0, 0, 4096], max_size: [768, 768, 1000000]}
  - {type: *half, trans: NT, macro_tile: [128, 128, 64], cluster: [2, 2], stream_k: true, min_size: [0, 0, 4096], max_size: [1280, 1280, 1000000]}
  - {type: *half, macro_tile: [64, 64, 64], occupancy: 2}
  - {type: *half, macro_tile: [64, 128, 64], waves: [1, 4], occupancy: 2, prefetch: 4}
  - {type: *half, macro_tile: [96, 128, 64], cluster: [2, 2]}
  # Decode: a large A and a few columns.
  - {type: *half, macro_tile: [[64, 16, 256], [128, 16, 128]], stream_k: [false, true]}
  - {type: *half, trans: [TN, NN], macro_tile: [64, 8, 256], stream_k: [false, true]}
  - {type: *half, trans: [TN, NN], macro_tile: [64, 32, 256]}
  - {type: *half, trans: TN, macro_tile: [[32, 64, 128], [48, 64, 128]], prefetch: [3, 8]}
  - {type: *half, trans: TN, macro_tile: [224, 128, 64], min_size: *deep}
  - {type: *half, trans: TN, macro_tile: [112, 64, 128], min_size: *deep}
  - {type: *half, trans: TN, macro_tile: [96, 64, 128], cluster: [1, 2]}
  # The portable loop needs no workspace, whatever the alignment.
  - {type: *half, macro_tile: [[64, 64, 32], [32, 32, 32]], vector_width: [1, 1], guarded: true}
  - {type: *half, trans: NN, macro_tile: [64, 64, 32]}
  - {type: *half, output: f32, macro_tile: [256, 128, 64], cluster: [1, 2], stream_k: [false, true]}
  - {type: *half, output: f32, macro_tile: [64, 64, 128], stream_k: [false, true]}
  # Weight gradients, which are accumulated in f32.
  - &gradient {type: *half, output: f32, trans: NT, macro_tile: [[192, 128, 64], [128, 128, 64]], cluster: [1, 2], stream_k: [false, true]}
  - {<<: *gradient, macro_tile: [[128, 144, 64], [128, 96, 64]], cluster: [2, 1]}
  - {<<: *gradient, macro_tile: [128, 64, 64], cluster: [1, 1]}

  # Groups of n, as experts have. With swapped operands a tile narrows to its group. Clusters gain
  # nothing there. Other kinds of groups take the candidates of the plain product.
  - &experts {type: *half, trans: [TN, NN], grouping: [n, gathered], swap_operands: true, macro_tile: [[256, 128, 64], [128, 64, 64], [128, 32, 128]]}
  - {<<: *experts, grouping: n, macro_tile: [128, 256, 64], min_size: [0, 0, 2560]}
  - {<<: *experts, type: [i8, f8e4m3, f8e5m2], macro_tile: [[256, 64, 128], [128, 128, 128], [128, 32, 256]]}
  # For an interleaved gate, and for a D whose columns are not aligned.
  - {<<: *experts, swap_operands: false, macro_tile: [256, 128, 64]}
  - {type: [f16, bf16, i8, f8e4m3, f8e5m2], trans: [TN, NN], grouping: [n, gathered], macro_tile: [64, 64, 32]}

  - {type: tf32, macro_tile: [[256, 128, 32], [192, 128, 32], [128, 128, 32]], cluster: [1, 2], stream_k: [false, true]}
  - {type: tf32, macro_tile: [[128, 128, 32], [64, 64, 64], [64, 16, 128]], stream_k: [false, true]}
  # These spare one operand its transposing repack: A when swapped, and otherwise B.
  - &turns_a {type: tf32, trans: [NN, NT], register_transpose: true, swap_operands: true, macro_tile: [[128, 256, 32], [128, 192, 32]], cluster: [2, 1], stream_k: [false, true]}
  - {<<: *turns_a, macro_tile: [[128, 128, 32], [128, 64, 64], [64, 64, 64], [64, 16, 128]], cluster: [1, 1]}
  - &turns_b {type: tf32, trans: [TT, NT], register_transpose: true, macro_tile: [[256, 128, 32], [192, 128, 32], [128, 128, 32]], cluster: [1, 2], stream_k: [false, true]}
  - {<<: *turns_b, macro_tile: [[128, 128, 32], [64, 64, 64]], cluster: [1, 1]}
  - {type: tf32, main_loop: staged, macro_tile: [64, 64, 32], waves: [2, 2], occupancy: 2, guarded: true, stream_k: [false, true]}

  - {type: i8, macro_tile: [256, 128, 128], cluster: [1, 2], stream_k: [false, true]}
  - {type: [f8e4m3, f8e5m2], macro_tile: [128, 256, 128], cluster: [2, 1], stream_k: [false, true]}
  - {type: &byte [i8, f8e4m3, f8e5m2], macro_tile: [192, 128, 128], cluster: [1, 2], stream_k: [false, true]}
  - {type: *byte, macro_tile: [[128, 128, 128], [64, 128, 128], [64, 64, 256], [64, 16, 256]], stream_k: [false, true]}
  - {type: *byte, macro_tile: [48, 64, 256], prefetch: [3, 6]}
  - {type: *byte, macro_tile: [64, 64, 128], occupancy: 2}
  - {type: *byte, macro_tile: [64, 64, 32], guarded: true, stream_k: [false, true]}
  # Their groups of k run only on the staged loop.
  - {type: *byte, grouping: k, main_loop: staged, macro_tile: [[128, 128, 32], [64, 64, 32]]}
  - {type: *byte, output: [f16, f32], macro_tile: [128, 128, 128], stream_k: [false, true]}
  - {type: i8, output: [bf16, i8], macro_tile: [128, 128, 128], stream_k: [false, true]}
  # Hopper has no FNUZ instructions, so these are widened to bf16.
  - {type: [f8e4m3fnuz, f8e5m2fnuz], macro_tile: [128, 64, 32], guarded: true}

  # f32 and c32 as bf16 slices, where the workspace allows.
  - &sliced {type: f32, slices: true, macro_tile: [128, 128, 32], cluster: [1, 2], stream_k: [false, true]}
  - {<<: *sliced, macro_tile: [64, 128, 32], cluster: [1, 1]}
  - {<<: *sliced, type: c32, macro_tile: [64, 128, 16], cluster: [2, 1]}

  # Otherwise they are widened, for the f64 tensor cores. Batch-invariant mode keeps to the TMA
  # loop's tiles, whose complex sums agree only if all are swapped.
  - &widened_tma {type: f32, main_loop: tma, macro_tile: [[128, 128, 32], [128, 16, 64]], stream_k: [false, true], optional: true}
  - {<<: *widened_tma, macro_tile: [[64, 64, 32], [64, 32, 64], [64, 8, 64], [16, 64, 64]], occupancy: 2}
  - {<<: *widened_tma, type: c32, swap_operands: true, macro_tile: [[128, 64, 16], [128, 32, 32], [64, 8, 64]]}
  - {<<: *widened_tma, type: c32, macro_tile: [64, 16, 32], occupancy: 2}
  - {type: f32, macro_tile: [64, 128, 16], instruction: 16x8x4, waves: [2, 2], occupancy: 2, guarded: true, stream_k: [false, true]}
  - {type: &real [f32, f64], macro_tile: [64, 64, 16], instruction: 16x8x4, waves: [2, 2], occupancy: 3, guarded: true, stream_k: [false, true]}
  - {type: *real, macro_tile: [128, 64, 16], instruction: 16x8x4, waves: [2, 2], occupancy: 2, vector_width: [1, 1], guarded: true, stream_k: [false, true]}
  - {type: *real, macro_tile: [32, 32, 16], instruction: 16x8x4, occupancy: 4, vector_width: [1, 1], guarded: true, stream_k: [false, true]}
  - {type: f32, macro_tile: [64, 16, 32], instruction: 16x8x4, occupancy: 4, guarded: true, stream_k: [false, true]}
  # With a wider n this never wins, and its many small blocks spread unevenly over the device.
  - {type: f32, macro_tile: [32, 32, 32], instruction: fma, guarded: true, max_size: [1000000, 64, 1000000], stream_k: [false, true]}
  - {type: f64, macro_tile: [[128, 128, 32], [64, 128, 32], [32, 128, 32], [64, 16, 64]], stream_k: [false, true]}
  - {type: c32, macro_tile: [64, 64, 8], instruction: 16x8x4, waves: [2, 2], occupancy: 2, guarded: true, stream_k: [false, true]}
  - {type: c32, macro_tile: [32, 32, 8], instruction: 16x8x4, occupancy: 3, vector_width: [1, 1], guarded: true, stream_k: [false, true]}
  - {type: [c32, c64], macro_tile: [64, 16, 16], instruction: 16x8x4, occupancy: 3, vector_width: [1, 1], guarded: true, stream_k: [false, true]}
  - {type: c64, macro_tile: [[64, 128, 32], [128, 32, 16], [128, 16, 16]], stream_k: [false, true]}
  - {type: c64, macro_tile: [128, 64, 16], swap_operands: true, stream_k: [false, true]}
  - {type: c64, macro_tile: [32, 64, 16], occupancy: 2, stream_k: [false, true]}

  # Sides of 10 to 100, and short k, at any alignment. Many small blocks hide each other's latency.
  - &narrow {type: *half, main_loop: staged, macro_tile: [32, 64, 16], waves: [1, 2], occupancy: 8, vector_width: [1, 1], guarded: true, stream_k: [false, true], optional: true}
  - {<<: *narrow, macro_tile: [64, 32, 16], waves: [2, 1]}
  - {<<: *narrow, macro_tile: [16, 64, 64], waves: [1, 4], occupancy: 3, stream_k: true}
  - &one_wave {<<: *narrow, type: [f16, bf16, i8], macro_tile: [16, 16, 32], waves: [1, 1], occupancy: 12}
  - {<<: *one_wave, type: *half, macro_tile: [[64, 16, 16], [16, 64, 16]], stream_k: false}
  - &four_waves {<<: *narrow, macro_tile: [64, 64, 16], waves: [2, 2], occupancy: 4, stream_k: false}
  - {<<: *four_waves, macro_tile: [128, 64, 16], occupancy: 3}
  - {<<: *four_waves, macro_tile: [128, 48, 16], waves: [4, 1]}
  - {<<: *four_waves, macro_tile: [48, 128, 16], waves: [1, 4], occupancy: 3}
  - {<<: *four_waves, type: [f8e4m3, f8e5m2], macro_tile: [32, 32, 32], occupancy: 3, stream_k: [false, true]}
  - {<<: *narrow, type: tf32, macro_tile: [32, 64, 8]}
  - {<<: *narrow, type: tf32, macro_tile: [64, 32, 8], waves: [2, 1]}
  - {<<: *one_wave, type: tf32, macro_tile: [64, 16, 8]}
  - {<<: *four_waves, type: tf32, macro_tile: [32, 32, 32], stream_k: [false, true]}
  - {<<: *four_waves, type: tf32, macro_tile: [[64, 64, 16], [64, 16, 32], [64, 32, 32], [32, 64, 32], [128, 64, 8], [64, 128, 8]], occupancy: 3}
  - {<<: *four_waves, type: f32, instruction: fma, macro_tile: [64, 64, 8]}
  - &widened {<<: *four_waves, type: *real, instruction: 16x8x4, macro_tile: [[32, 64, 16], [64, 32, 16], [32, 16, 32]], stream_k: [false, true]}
  - {<<: *widened, type: f32, macro_tile: [64, 16, 8], waves: [2, 1], occupancy: 8}
  - {<<: *widened, type: f32, macro_tile: [16, 64, 8], waves: [1, 2], occupancy: 8}
  - {<<: *widened, type: f64, macro_tile: [64, 16, 8], waves: [2, 1], occupancy: 6}
  - {<<: *widened, type: f64, macro_tile: [16, 64, 8], waves: [1, 2], occupancy: 6}
  - {<<: *widened, type: f64, macro_tile: [48, 48, 16], waves: [1, 2]}
  - {<<: *widened, type: [c32, c64], macro_tile: [16, 32, 16], waves: [1, 4]}
  - {<<: *widened, type: c32, macro_tile: [32, 16, 8], waves: [1, 1], occupancy: 10}
  - {<<: *widened, type: c64, macro_tile: [32, 16, 8], waves: [1, 1], occupancy: 8}
  - {<<: *four_waves, type: c32, instruction: fma, macro_tile: [32, 32, 8], waves: [1, 2], occupancy: 6}
  - {<<: *widened, type: c64, macro_tile: [32, 32, 8], occupancy: 3, stream_k: false}
  - {type: c64, macro_tile: [[8, 64, 32], [64, 8, 32], [64, 16, 32]], occupancy: 2, stream_k: [false, true], optional: true}
  # Two thin kernels that spill on AMD. The first does so only with a gate, so `thin.yaml` has it as
  # `optional`, which gates do not borrow.
  - {type: [f32, tf32], trans: [NN, NT], main_loop: thin, macro_tile: [4, 1, 16], occupancy: 2, stream_k: [false, true]}
  - {type: [f8e4m3, f8e5m2], main_loop: thin, macro_tile: [4, 8, 4], occupancy: 2, vector_width: [1, 1], optional: true}
  # The same sides where they are aligned, with vector loads.
  - &aligned {type: *half, main_loop: staged, macro_tile: [[128, 16, 16], [16, 128, 16]], waves: [1, 1], occupancy: 12, guarded: true, optional: true}
  - {<<: *aligned, macro_tile: [128, 32, 16], waves: [2, 1], occupancy: 8}
  - {<<: *aligned, type: i8, macro_tile: [128, 16, 32], waves: [2, 1], occupancy: 8, stream_k: [false, true]}
  - {<<: *aligned, type: i8, macro_tile: [16, 128, 32], waves: [1, 2], occupancy: 8, stream_k: [false, true]}
  # Every block reads the same few lines of a small A, which only a cluster spares the cache.
  # It is slow to store a misaligned D.
  - {type: *half, trans: [TN, NN], main_loop: tma, macro_tile: [32, 256, 32], cluster: [1, 4], occupancy: 2, multiples: [8, 1, 8], min_size: [0, 60000, 0], max_size: [32, 2147483647, 128], optional: true}

  # Packed weights. Up to 16 columns go through mma.sync, where `cluster_k` keeps every SM busy.
  - &packed {type: *half, output: all, trans: TN, quantisation: [int4, int4_zeros, int8, f8e4m3, mxfp4], main_loop: tma, waves: [4, 1], macro_tile: [64, 8, 512], cluster_k: [1, 2], occupancy: 2}
  - {<<: *packed, macro_tile: [64, 8, 256], cluster_k: [2, 4]}
  - {<<: *packed, macro_tile: [[128, 8, 256], [64, 16, 256], [128, 16, 256]]}
  - {<<: *packed, macro_tile: [64, 16, 512], cluster_k: [2, 4], occupancy: 1}
  - {<<: *packed, macro_tile: [[128, 8, 512], [128, 16, 256]], cluster_k: 1, occupancy: 1}
  - &more_columns {<<: *packed, trans: [TN, TT], macro_tile: [64, 32, 128]}
  - {<<: *more_columns, macro_tile: [64, 64, 128], cluster_k: 1, stream_k: [false, true]}
  - {<<: *more_columns, macro_tile: [64, 128, 128], occupancy: 1}
  - {<<: *more_columns, macro_tile: [256, 32, 128], waves: [8, 1], occupancy: 1}
  - {<<: *more_columns, macro_tile: [[128, 64, 128], [256, 64, 128], [128, 128, 128], [128, 256, 64]], waves: [8, 1], cluster_k: 1, occupancy: 1, stream_k: [false, true]}
  # Block scales.
  - &blocks {type: [f8e4m3, f8e5m2], output: all, quantisation: blocks, macro_tile: [128, 256, 128], cluster: [2, 1], stream_k: [false, true]}
  - {<<: *blocks, macro_tile: [192, 128, 128], cluster: [1, 2]}
  - {<<: *blocks, macro_tile: [[128, 128, 128], [64, 128, 128], [64, 64, 256], [64, 16, 256]], cluster: [1, 1]}
  - {<<: *blocks, macro_tile: [[64, 128, 256], [64, 64, 256], [64, 16, 256]], cluster: [1, 1], cluster_k: 2, stream_k: false}
