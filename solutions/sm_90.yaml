format: 1
solutions:
  - {type: &half [f16, bf16], macro_tile: [256, 128, 64], cluster: [[1, 1], [1, 2], [2, 1]]}
  - {type: *half, macro_tile: [256, 128, 64], cluster: [[1, 1], [1, 2]], stream_k: true}
  - {type: *half, macro_tile: [256, 128, 64], cluster: [1, 2], tile_order: [4, 16, -8]}
  - {type: *half, macro_tile: [[128, 256, 64], [160, 256, 64], [192, 256, 64], [144, 256, 64]], cluster: [2, 1]}
  - {type: *half, macro_tile: [192, 192, 64], cluster: [[1, 2], [2, 1]]}
  - {type: *half, macro_tile: [[240, 128, 64], [224, 128, 64], [192, 128, 64], [160, 128, 64], [128, 128, 64], [96, 128, 64]], cluster: [[1, 1], [1, 2], [2, 1]]}
  - {type: *half, macro_tile: [128, 128, 64], stream_k: true}
  - {type: *half, macro_tile: [[128, 128, 64], [64, 128, 64]], waves: [1, 4], occupancy: 2}
  - {type: *half, macro_tile: [[64, 128, 64], [48, 128, 64], [32, 128, 128], [64, 128, 128]], cluster: [[1, 1], [2, 1]]}
  - {type: *half, macro_tile: [[64, 128, 64], [128, 64, 64], [64, 64, 128]], stream_k: true}
  - {type: *half, macro_tile: [[224, 64, 64], [128, 64, 64], [64, 64, 64]], occupancy: [1, 2]}
  - {type: *half, macro_tile: [64, 64, 64], occupancy: 3}
  - {type: *half, macro_tile: [[32, 64, 128], [48, 64, 128], [64, 64, 128]], cluster: [[1, 1], [2, 1]], occupancy: [1, 2]}
  - {type: *half, macro_tile: [[64, 8, 256], [64, 16, 128], [64, 32, 128]], occupancy: [1, 2], stream_k: [false, true]}
  - {type: *half, macro_tile: [64, 64, 32], vector_width: [1, 1]}
  - {type: *half, macro_tile: [[32, 32, 32], [64, 64, 64]], main_loop: staged, guarded: true}

  - {type: tf32, macro_tile: [[256, 128, 32], [128, 128, 32]], cluster: [[1, 1], [1, 2]]}
  - {type: tf32, macro_tile: [192, 256, 32], cluster: [2, 1]}
  - {type: i8, macro_tile: [[256, 128, 128], [192, 128, 128], [128, 128, 128]], cluster: [[1, 1], [1, 2]]}
  - {type: i8, macro_tile: [192, 256, 128], cluster: [2, 1]}
  - {type: &fp8 [f8e4m3, f8e5m2], macro_tile: [[128, 256, 128], [192, 128, 128], [128, 128, 128], [128, 192, 128], [112, 256, 128]], cluster: [[1, 2], [2, 1]]}
  - {type: [i8, f8e4m3, f8e5m2], macro_tile: [[48, 64, 256], [64, 64, 256]], cluster: [[1, 1], [2, 1]], occupancy: [1, 2]}

  - {type: &real [f32, f64], macro_tile: [128, 128, 16], instruction: [16x8x4, 16x8x8], waves: [2, 4], guarded: true, stream_k: [false, true]}
  - {type: *real, macro_tile: [[128, 64, 16], [64, 128, 16]], instruction: [16x8x4, 16x8x8], waves: [2, 2], occupancy: 2, guarded: true, stream_k: [false, true]}
  - {type: *real, macro_tile: [64, 64, 16], instruction: 16x8x4, waves: [2, 2], occupancy: 3, guarded: true, stream_k: [false, true]}
  - {type: *real, macro_tile: [128, 64, 16], instruction: 16x8x4, waves: [2, 2], occupancy: 2, vector_width: [1, 1], guarded: true, stream_k: [false, true]}
  - {type: *real, macro_tile: [128, 128, 16], instruction: 16x8x4, waves: [2, 4], vector_width: [1, 1], guarded: true, stream_k: [false, true]}
  - {type: f32, macro_tile: [128, 128, 32], instruction: 16x8x4, waves: [2, 4], guarded: true, stream_k: true}
  - {type: f32, macro_tile: [[128, 128, 8], [128, 128, 16]], instruction: fma, waves: [2, 4], occupancy: 2, guarded: true}
  - {type: f32, macro_tile: [[256, 128, 8], [256, 128, 16]], instruction: fma, waves: [4, 2], guarded: true}
  - {type: f32, macro_tile: [[32, 32, 32], [64, 16, 32], [32, 32, 16]], instruction: [fma, 16x8x4], guarded: true, stream_k: [false, true]}
  - {type: &complex [c32, c64], macro_tile: [[128, 64, 8], [128, 64, 16]], instruction: 16x8x4, waves: [4, 2], guarded: true, stream_k: [false, true]}
  - {type: *complex, macro_tile: [[64, 64, 8], [64, 64, 16]], instruction: 16x8x4, waves: [2, 2], occupancy: 2, guarded: true, stream_k: [false, true]}
  - {type: *complex, macro_tile: [64, 32, 16], instruction: [16x8x4, 16x8x8], waves: [2, 2], occupancy: 2, guarded: true, stream_k: [false, true]}
