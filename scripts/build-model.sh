#!/usr/bin/env bash
# Rebuild the model that `hoipipe predict` uses: make model ROOT=<folder with both datasets>
#
# It learns geometry from the labels of vcoco-boxes, then appearance from vcoco-mini's trainval.
# It reads neither masks nor keypoints, so that it needs only the detector and the backbone.
set -euo pipefail
datasets=${1:?give the folder that holds vcoco-boxes and vcoco-mini} cache=${2:-cache}
out=${MODEL:-$(dirname "$0")/../hoipipe/models/shipped/context-vcoco.safetensors}
common=(--dataset vcoco --recipe context --cache "$cache" --set "train.seed=${SEED:-0}"
    --set detect.masks=box --set detect.keypoints=none)

geometry=$(hoipipe train "${common[@]}" --root "$datasets/vcoco-boxes" --train-split train,val \
    --set detect.boxes=annotations --set extract.backbone=none --set train.holdout=0.01)
hoipipe export "${common[@]}" --root "$datasets/vcoco-mini" --set "train.init=$geometry" \
    --format model --out "$out"
