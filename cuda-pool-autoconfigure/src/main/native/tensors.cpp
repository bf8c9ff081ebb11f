// Moves a run's tensors between ONNX Runtime's values and one block of memory, and runs a session on such blocks.
// OrtTensors.java describes the layout.
#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "jvm.h"
#include "ort.h"

namespace cudapool {
namespace {

constexpr jlong kAlignment = 256;

using Value = Owned<kReleaseValue>;

jlong padded(jlong bytes) { return (bytes + kAlignment - 1) & -kAlignment; }

size_t bytes_of(jlong value) {
  size_t bytes = 0;
  check(kGetTensorBytes, value, &bytes);
  return bytes;
}

// Returns false unless the value is a dense tensor of numbers on the host, and has some.
bool append(std::vector<jlong>& layout, jlong value) {
  constexpr int kString = 8, kLastOfJava = 16;
  int is_tensor = 0, type = 0;
  size_t rank = 0;
  void *place = nullptr, *info = nullptr;
  if (value) check(kIsTensor, value, &is_tensor);
  if (!is_tensor) return false;
  check(kGetTensorMemoryInfo, value, &place);
  check(kGetTensorInfo, value, &info);
  Owned<kReleaseTensorInfo> owned{info};
  check(kGetElementType, info, &type);
  check(kGetRank, info, &rank);
  jlong bytes = type == kString || type > kLastOfJava || is_device_only(place) ? 0 : static_cast<jlong>(bytes_of(value));
  if (!bytes) return false;
  layout[0] += padded(bytes);
  layout.insert(layout.end(), {type, bytes, static_cast<jlong>(rank)});
  layout.resize(layout.size() + rank);
  check(kGetDimensions, info, layout.data() + layout.size() - rank, rank);
  return true;
}

// Gives each value's bytes, their place in a block, and their count.
template <class Visitor>
void each_value(JNIEnv* env, jlongArray values, jlong block, Visitor visit) {
  for (jlong value : longs_of(env, values)) {
    void* data = nullptr;
    check(kGetTensorData, value, &data);
    size_t bytes = bytes_of(value);
    visit(data, reinterpret_cast<void*>(block), bytes);
    block += padded(static_cast<jlong>(bytes));
  }
}

struct Tensor {
  int type;
  size_t bytes, rank;
  const jlong* shape;
  void* place;
};

// Makes a value for each tensor of a block.
template <class Maker>
std::vector<Value> make_values(JNIEnv* env, jlongArray described, jlong block, Maker make) {
  std::vector<jlong> layout = longs_of(env, described);
  std::vector<Value> values;
  for (size_t at = 1; at < layout.size();) {
    Tensor tensor{static_cast<int>(layout[at]), static_cast<size_t>(layout[at + 1]), static_cast<size_t>(layout[at + 2]),
                  layout.data() + at + 3, reinterpret_cast<void*>(block)};
    values.push_back(make(tensor));
    block += padded(layout[at + 1]);
    at += 3 + tensor.rank;
  }
  return values;
}

// One side of a run: its names, and values over a block.
struct Side {
  std::vector<std::string> texts;
  std::vector<const char*> names;
  std::vector<Value> owned;
  std::vector<void*> values;

  Side(JNIEnv* env, jobjectArray given, jlongArray layout, jlong block, void* memory) {
    for (jsize i = 0; i < env->GetArrayLength(given); i++) {
      auto name = static_cast<jstring>(env->GetObjectArrayElement(given, i));
      std::string& text = texts.emplace_back(static_cast<size_t>(env->GetStringUTFLength(name)), '\0');
      env->GetStringUTFRegion(name, 0, env->GetStringLength(name), text.data());
      env->DeleteLocalRef(name);
    }
    owned = make_values(env, layout, block, [&](const Tensor& tensor) {
      void* value = nullptr;
      check(kCreateTensorWithData, memory, tensor.place, tensor.bytes, tensor.shape, tensor.rank, tensor.type, &value);
      return Value{value};
    });
    for (const std::string& text : texts) names.push_back(text.c_str());
    for (const Value& value : owned) values.push_back(value.get());
  }
};

}  // namespace
}  // namespace cudapool

using namespace cudapool;

NATIVE(jlongArray, OrtTensors_describe)(JNIEnv* env, jclass, jlongArray values) {
  return guarded(env, [&]() -> jlongArray {
    std::vector<jlong> layout{0};
    for (jlong value : longs_of(env, values)) {
      if (!append(layout, value)) return nullptr;
    }
    return array_of(env, layout);
  });
}

NATIVE(void, OrtTensors_pack)(JNIEnv* env, jclass, jlongArray values, jlong block) {
  guarded(env, [&] { each_value(env, values, block, [](void* data, void* place, size_t bytes) { memcpy(place, data, bytes); }); });
}

NATIVE(jboolean, OrtTensors_areIn)(JNIEnv* env, jclass, jlongArray values, jlong block) {
  return guarded(env, [&] {
    bool same = true;
    each_value(env, values, block, [&](void* data, void* place, size_t bytes) { same &= !memcmp(place, data, bytes); });
    return same;
  });
}

NATIVE(jlongArray, OrtTensors_unpack)(JNIEnv* env, jclass, jlongArray layout, jlong block) {
  return guarded(env, [&] {
    void* allocator = nullptr;
    check(kGetDefaultAllocator, &allocator);
    std::vector<Value> values = make_values(env, layout, block, [&](const Tensor& tensor) {
      void *made = nullptr, *data = nullptr;
      check(kCreateTensor, allocator, tensor.shape, tensor.rank, tensor.type, &made);
      Value value{made};
      check(kGetTensorData, made, &data);
      memcpy(data, tensor.place, tensor.bytes);
      return value;
    });
    std::vector<jlong> handles;
    for (const Value& value : values) handles.push_back(reinterpret_cast<jlong>(value.get()));
    jlongArray array = array_of(env, handles);
    for (Value& value : values) {
      if (array) static_cast<void>(value.release());
    }
    return array;
  });
}

NATIVE(void, OrtTensors_release)(JNIEnv*, jclass, jlong value) { call<void>(kReleaseValue, value); }

NATIVE(void, OrtTensors_run)
(JNIEnv* env, jclass, jlong session, jint device, jboolean waits, jobjectArray input_names, jlongArray input_layout,
 jlong input_block, jobjectArray output_names, jlongArray output_layout, jlong output_block) {
  constexpr int kOnlyFatal = 4;
  guarded(env, [&] {
    auto memory = memory_info(device >= 0, std::max(device, 0));
    Side inputs(env, input_names, input_layout, input_block, memory.get());
    Side outputs(env, output_names, output_layout, output_block, memory.get());
    void* options = nullptr;
    check(kCreateRunOptions, &options);
    Owned<kReleaseRunOptions> owned{options};
    // A failure here costs its request nothing, and the endpoint has the message.
    check(kSetRunSeverity, options, kOnlyFatal);
    if (!waits) check(kAddRunConfigEntry, options, "disable_synchronize_execution_providers", "1");
    check(kRun, session, options, inputs.names.data(), inputs.values.data(), inputs.values.size(), outputs.names.data(),
          outputs.values.size(), outputs.values.data());
  });
}
