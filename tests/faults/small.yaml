# One kernel and its exact-fit twin, with every way of dividing k. The sides differ and are not
# all powers of two, so that swapped indices show.
format: 1
solutions:
  - macro_tile: [64, 48, 32]
    main_loop: staged
    split_k: [1, 2, 3, 64]
  - macro_tile: [64, 48, 32]
    main_loop: staged
    stream_k: true
    tile_order: -2
