// oneDNN's f32 layernorm for inference, with weight and bias, behind a C interface.

#include <cstdio>
#include <unordered_map>

#include <oneapi/dnnl/dnnl.hpp>

using namespace dnnl;

struct Peer {
    engine cpu{engine::kind::cpu, 0};
    stream queue{cpu};
    layer_normalization_forward layernorm;
    std::unordered_map<int, memory> arguments;
};

// Prepares everything that can be done once. Returns null, and says why, if oneDNN refuses.
extern "C" Peer *peer_new(int64_t rows, int64_t width, float eps, float *x, float *weight,
                          float *bias, float *y) try {
    Peer peer;
    memory::desc matrix({rows, width}, memory::data_type::f32, memory::format_tag::ab);
    memory::desc column({width}, memory::data_type::f32, memory::format_tag::a);
    layer_normalization_forward::primitive_desc plan(
        peer.cpu, prop_kind::forward_inference, matrix, matrix, eps,
        normalization_flags::use_scale | normalization_flags::use_shift);
    peer.layernorm = layer_normalization_forward(plan);
    peer.arguments = {{DNNL_ARG_SRC, memory(matrix, peer.cpu, x)},
                      {DNNL_ARG_SCALE, memory(column, peer.cpu, weight)},
                      {DNNL_ARG_SHIFT, memory(column, peer.cpu, bias)},
                      {DNNL_ARG_DST, memory(matrix, peer.cpu, y)}};
    return new Peer(std::move(peer));
} catch (const error &refusal) {
    std::fprintf(stderr, "oneDNN: %s\n", refusal.what());
    return nullptr;
}

extern "C" void peer_run(Peer *peer) {
    peer->layernorm.execute(peer->queue, peer->arguments);
    peer->queue.wait();
}

extern "C" void peer_free(Peer *peer) { delete peer; }
