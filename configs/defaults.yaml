# docs/configuration.md explains every key.
choices:
  backbone: mobilenetv4
  loss: ce
  augment: field
  detector: oe

data:
  root: data
  layout: auto
  label_column: null
  complete: false
  soundscapes: true
  channel: null
  noise: null
  nocall: null
  unlabelled: null
  reviewed: null
  label_noise: 0
  label_noise_kind: flip

out: outputs/default
cache: outputs/cache
model: ${out}/model.safetensors
models: []
input: null
results: null
labels: null
sites: null
like: null
group: null
seed: 0
device: auto

split:
  folds: 3
  fold: all
  by: recording
  strangers: 0
  groups: 3
  seed: 0
  faint_db: 20

mel:
  sample_rate: 32000
  fft_size: 1024
  hop_size: 625
  bands: 128
  min_hz: 100
  max_hz: 15000
  window_frames: 256
  whiten: true

backbone:
  pretrained: true
  file: null
  sample_rate: null
  window_s: null
  output: null

train:
  steps: null
  batch_size: 24
  crop: 0.5
  pieces: null
  mask_secondary: true
  lr: null
  weight_decay: 0.01
  ce_share: 0.6
  balance: 0.5
  nocall_share: 0.08
  precision: auto
  compile: false
  checkpoint_s: 30

refit:
  fold_steps: 0.25
  average: true
  distil: 0
  choose_windows: true
  hard_negatives: 0.5
  pseudo_labels: 0.25

teacher:
  name: null
  file: null
  sample_rate: null
  output: null
  weight: 8

gate:
  rule: auto
  detector: auto

tune:
  nocall_share: 0.55
  field_nocall_share: 0.95
  objective: row_f1
  ensemble: false

predict:
  engine: auto
  jobs: 1
  job: null
  overlap_s: 0
  channel: null
  formats: []
  species: null
  non_birds: false
  latitude: null
  longitude: null
  occurrence: null
  tuned_for: null
  threshold: null
  thresholds: null
  smooth: 0
  merge: false
  merge_gap_s: 0
  removed: false
  embeddings: false
  retrained: true
  timezone: null
  time_from: header

search:
  start_s: 0
  end_s: null
  matches: 100

submission:
  format: null
  path: ${out}/submission.csv

report:
  clips: null
  voices: false

review:
  precision: 0.9
  folder: ${out}/review

serve:
  port: 0

export:
  path: ${out}/export/model.onnx
