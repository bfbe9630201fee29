#!/bin/sh
# A pipeline step that publishes a model only on firm evidence. Arguments go on to `forget`.
# Writes to the current folder.
samples=$(dirname "$0")/..

future-onnx forget "$samples/model.onnx" \
    --data "$samples/train.csv" --id-column customer_id --forget-ids "$samples/forget_ids.txt" \
    --holdout "$samples/holdout.csv" --gates "$samples/recipes/gates.toml" --strict \
    --request-id ticket-1042 --report candidate.unlearned.html -o candidate.unlearned.onnx "$@"
status=$?

case $status in
    0) echo "Next: publish the candidate, and retire the original." ;;
    1) echo "Next: retrain, since a gate failed." ;;
    3) echo "Next: ask a person, since the evidence is inconclusive." ;;
    *) echo "Next: mend the job, since it could not run." ;;
esac
exit $status
