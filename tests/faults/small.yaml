# One kernel and its exact-fit twin, with every way of dividing k. The sides differ and are not
# all powers of two, so that swapped indices show.
format: 1
solutions:
  - macro_tile: [64, 48, 32]
    main_loop: staged
  - macro_tile: [64, 48, 32]
    main_loop: staged
    guarded: true
    split_k: 3
  - type: f16
    macro_tile: [64, 48, 32]
    main_loop: staged
    guarded: true
    split_k: [2, 64]
  - type: [f16, f8e4m3, i8, c64]
    macro_tile: [64, 48, 32]
    main_loop: staged
    stream_k: true
    tile_order: -2
