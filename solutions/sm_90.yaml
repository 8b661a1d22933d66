format: 1
solutions:
  - {type: &half [f16, bf16], macro_tile: [256, 128, 64], cluster: [[1, 1], [1, 2], [2, 1]], stream_k: [false, true]}
  - {type: *half, macro_tile: [[192, 256, 64], [160, 256, 64], [128, 256, 64]], cluster: [2, 1], stream_k: [false, true]}
  - {type: *half, macro_tile: [[192, 192, 64], [192, 128, 64], [128, 128, 64]], cluster: [[1, 2], [2, 1]], stream_k: [false, true]}
  - {type: *half, macro_tile: [[224, 128, 64], [208, 128, 64], [176, 128, 64], [160, 128, 64], [144, 128, 64], [112, 128, 64], [96, 128, 64], [80, 128, 64], [64, 128, 64]], cluster: [[1, 2], [2, 1]]}
  - {type: *half, macro_tile: [[224, 128, 64], [192, 128, 64], [128, 128, 64], [96, 128, 64], [64, 128, 64], [48, 128, 64]], stream_k: [false, true]}
  - {type: *half, macro_tile: [96, 128, 64], cluster: [2, 2]}
  - {type: *half, macro_tile: [[128, 200, 64], [128, 224, 64], [128, 168, 64], [256, 144, 64], [256, 104, 64], [256, 80, 64]], cluster: [1, 2], stream_k: [false, true]}
  - {type: *half, macro_tile: [[128, 208, 64], [128, 160, 64], [128, 96, 64]], cluster: [2, 1], stream_k: [false, true]}
  - {type: *half, macro_tile: [[128, 128, 64], [64, 128, 64], [128, 64, 64], [64, 64, 64]], waves: [1, 4], occupancy: 2, prefetch: [0, 4]}
  - {type: *half, macro_tile: [[64, 64, 128], [96, 64, 128], [128, 64, 128], [32, 64, 128]], cluster: [1, 2], prefetch: [0, 4]}
  - {type: *half, macro_tile: [[32, 64, 128], [48, 64, 128], [64, 64, 128], [16, 64, 128]], prefetch: [0, 6]}
  - {type: *half, macro_tile: [[128, 64, 64], [224, 64, 64], [64, 64, 128]], stream_k: [false, true]}
  - {type: *half, macro_tile: [[64, 8, 256], [64, 16, 256], [64, 32, 256], [128, 16, 128], [128, 32, 128]], stream_k: [false, true]}
  - {type: *half, macro_tile: [[64, 8, 128], [64, 16, 128], [64, 32, 128]], stages: 4, prefetch: [0, 1]}
  - {type: *half, macro_tile: [[64, 64, 32], [32, 32, 32]], vector_width: [1, 1], guarded: true}
  - {type: *half, macro_tile: [[32, 32, 64], [64, 64, 32]], main_loop: staged, guarded: true}

  - {type: tf32, macro_tile: [[256, 128, 32], [192, 128, 32], [128, 128, 32]], cluster: [1, 2], stream_k: [false, true]}
  - {type: tf32, macro_tile: [[128, 128, 32], [64, 128, 32], [64, 64, 64], [32, 64, 64], [64, 16, 128]], stream_k: [false, true]}
  - {type: tf32, macro_tile: [[64, 64, 16], [32, 32, 32], [128, 128, 16]], main_loop: staged, guarded: true}
  - {type: i8, macro_tile: [256, 128, 128], cluster: [[1, 1], [1, 2]], stream_k: [false, true]}
  - {type: &fp8 [f8e4m3, f8e5m2], macro_tile: [[128, 256, 128], [128, 192, 128]], cluster: [2, 1], stream_k: [false, true]}
  - {type: &byte [i8, f8e4m3, f8e5m2], macro_tile: [[192, 128, 128], [128, 128, 128]], cluster: [1, 2], stream_k: [false, true]}
  - {type: *byte, macro_tile: [[128, 128, 128], [64, 128, 128], [64, 64, 256], [64, 16, 256]], stream_k: [false, true]}
  - {type: *byte, macro_tile: [[48, 64, 256], [32, 64, 256]], prefetch: [0, 4]}
  - {type: *byte, macro_tile: [64, 64, 128], occupancy: 2}
  - {type: *byte, macro_tile: [64, 64, 64], main_loop: staged, guarded: true}

  - {type: f32, macro_tile: [[64, 128, 16]], instruction: 16x8x4, waves: [2, 2], occupancy: 2, guarded: true, stream_k: [false, true]}
  - {type: &real [f32, f64], macro_tile: [64, 64, 16], instruction: 16x8x4, waves: [2, 2], occupancy: 3, guarded: true, stream_k: [false, true]}
  - {type: *real, macro_tile: [128, 64, 16], instruction: 16x8x4, waves: [2, 2], occupancy: 2, vector_width: [1, 1], guarded: true, stream_k: [false, true]}
  - {type: *real, macro_tile: [[64, 16, 32], [32, 32, 16]], instruction: 16x8x4, occupancy: 4, guarded: true, stream_k: [false, true]}
  - {type: *real, macro_tile: [32, 32, 16], instruction: 16x8x4, occupancy: 4, vector_width: [1, 1], guarded: true, stream_k: [false, true]}
  - {type: f32, macro_tile: [32, 32, 32], instruction: fma, guarded: true}
  - {type: f64, macro_tile: [[128, 128, 32], [96, 128, 32], [64, 128, 32], [64, 256, 16], [32, 128, 32], [64, 16, 64]], stream_k: [false, true]}
  - {type: c32, macro_tile: [64, 64, 8], instruction: 16x8x4, waves: [2, 2], occupancy: 2, guarded: true, stream_k: [false, true]}
  - {type: &complex [c32, c64], macro_tile: [[32, 32, 8], [64, 16, 16]], instruction: 16x8x4, occupancy: 3, vector_width: [1, 1], guarded: true, stream_k: [false, true]}
  - {type: c64, macro_tile: [[64, 128, 16], [48, 128, 16], [32, 128, 16], [32, 256, 8], [64, 128, 32]], stream_k: [false, true]}
