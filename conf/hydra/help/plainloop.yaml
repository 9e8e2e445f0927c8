app_name: plainloop
template: |
  Train a model: python -m src.train [-m] OVERRIDES, or plainloop train [-m] OVERRIDES

  Groups (choose with group=option):

  $APP_CONFIG_GROUPS
  Examples:

    python -m src.train model=mlp optimizer=sgd
    python -m src.train model=cnn data=mnist optimizer=adam trainer.epochs=3
    python -m src.train experiment=mnist_mlp
    python -m src.train -m optimizer=sgd,adam optimizer.lr=0.001,0.01 seed=0,1,2
    python -m src.train resume=outputs/RUN

  Show every key and its value:  python -m src.train model=cnn --cfg job
  Add your own options:          python -m src.train --config-dir DIR
  Hydra's other flags:           python -m src.train --hydra-help
  The other commands:            plainloop --help
