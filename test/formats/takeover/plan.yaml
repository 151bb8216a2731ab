version: 1
instructions: [touch the red block]
trials: 1
motion_limit: 60
variants:
  blind: {black_views: wrist, seed: 1}
stages: [above, touched]
