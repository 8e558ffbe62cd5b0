#!/usr/bin/env bash
# Rebuild the two shipped models: make model ROOT=<folder with vcoco-photos, vcoco-boxes and hicodet>
#
# Both start from one head that has learned geometry from the three sets' training labels, with no
# pixels. Each then learns appearance from vcoco-photos' trainval. None of these holds an official test
# image. A quarter of those photographs is held out from both steps, and calibrates the scores.
set -euo pipefail
datasets=${1:?give the folder that holds vcoco-photos, vcoco-boxes and hicodet} cache=${2:-cache}
out=${MODELS:-$(dirname "$0")/../hoipipe/models/shipped}
common=(--dataset vcoco --root "$datasets/vcoco-photos" --cache "$cache" --set train.holdout=0.25
    --set "train.seed=${SEED:-0}" "${@:3}")

# A step has one image of vcoco-photos and 16 of vcoco-boxes, so the weights make them count alike.
geometry=$(hoipipe train "${common[@]}" --recipe text-default \
    --set detect.boxes=annotations --set extract.backbone=none \
    --set train.steps=6000 --set train.batch=1 --set train.rate=2e-3 --set train.jitter=0 \
    --set "data.vcoco.root=$datasets/vcoco-boxes" --set data.vcoco.split=train,val \
    --set data.vcoco.pixels=false --set data.vcoco.batch=16 --set data.vcoco.weight=16 \
    --set "data.hicodet.root=$datasets/hicodet" \
    --set data.hicodet.pixels=false --set data.hicodet.batch=16 --set data.hicodet.weight=8)

# So few photographs would undo some of the geometry, so the result is an even mean of both heads.
exported=$(mktemp -d)
for model in default fast; do
    hoipipe export "${common[@]}" --recipe "text-$model" --set "train.init=$geometry" \
        --set train.epochs=6 --set train.rate=3e-4 --set train.anchor=321 \
        --format model --out "$exported/$model.safetensors"
    mv "$exported/$model.safetensors" "$out/"
done
rm -r "$exported"
