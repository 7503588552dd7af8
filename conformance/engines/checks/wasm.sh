# shellcheck shell=bash
# shellcheck disable=SC2034 # the checks read it
# An image as from `FROM scratch`, with one module. The suite defines load_image.

WASM_IMAGE=localhost/tool:1

need_wasm_image() {
    [[ ! -e /tmp/wasm ]] || return 0
    mkdir /tmp/wasm
    tar -C /opt/wasm -cf /tmp/wasm/layer.tar tool.wasm
    sha256sum /tmp/wasm/layer.tar | jq -Rc --arg architecture "$(uname -m | sed 's,x86_64,amd64,; s,aarch64,arm64,')" \
        '{$architecture, os: "linux", config: {Entrypoint: ["/tool.wasm"]},
        rootfs: {type: "layers", diff_ids: ["sha256:" + .[:64]]}}' >/tmp/wasm/config.json
    jq -n --arg name "$WASM_IMAGE" '[{Config: "config.json", RepoTags: [$name], Layers: ["layer.tar"]}]' >/tmp/wasm/manifest.json
    tar -C /tmp/wasm -cf /tmp/wasm.tar manifest.json config.json layer.tar
    succeeds load_image /tmp/wasm.tar
}
