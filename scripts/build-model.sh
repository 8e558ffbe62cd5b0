#!/usr/bin/env bash
# Rebuild the model that `hoipipe predict` uses: make model ROOT=<folder with both datasets>
#
# It learns geometry from the labels of vcoco-boxes, then appearance from vcoco-photos' trainval, with
# the boxes that DETR found there. Neither holds an official test image.
# It reads neither masks nor keypoints, so that it needs only the detector and the backbone.
set -euo pipefail
datasets=${1:?give the folder that holds vcoco-boxes and vcoco-photos} cache=${2:-cache}
out=${MODEL:-$(dirname "$0")/../hoipipe/models/shipped/context-vcoco.safetensors}
common=(--dataset vcoco --recipe context --cache "$cache" --set "train.seed=${SEED:-0}"
    --set detect.masks=box --set detect.keypoints=none)

geometry=$(hoipipe train "${common[@]}" --root "$datasets/vcoco-boxes" --train-split train,val \
    --set detect.boxes=annotations --set extract.backbone=none --set train.holdout=0.01)
hoipipe export "${common[@]}" --root "$datasets/vcoco-photos" --set "train.init=$geometry" \
    --set "detect.boxes=$datasets/vcoco-photos/detections.json" --format model --out "$out"
