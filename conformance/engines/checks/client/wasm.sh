# shellcheck shell=bash
# shellcheck disable=SC2154 # the harness and the suite set these

# shellcheck source=conformance/engines/checks/wasm.sh
source checks/wasm.sh

module_runs_from_an_empty_image() {
    need_wasm_image
    mkdir -p "$VOLUME/module"
    exits 3 "${run[@]}" --rm -i -v "$VOLUME/module:/data" --workdir /data "$WASM_IMAGE" cat write note kept exit 3 <<<input
    same input "$out"
    prints kept cat "$VOLUME/module/note"

    succeeds "${run[@]}" --detach --name module "$WASM_IMAGE" say started loop
    eventually prints started "$client" logs module
    prints again "$client" exec module /tool.wasm say again
    capture "$client" diff module
    [[ $out != *runtier* ]] || fail "the engine has left a file"
    succeeds "$client" stop module
    prints 143 inspect module '{{.State.ExitCode}}'
    succeeds "$client" rm module
}
