// A copy of ONNX Runtime's table in which the bridge stands in for some calls. The Java binding passes its table to
// every call, so pointing it at the copy is all that it takes.
#pragma once

#include <jni.h>

#include "ort.h"

namespace cudapool {

// What the binding had before, which may be the copy of another class loader's bridge.
extern void* const* earlier;
extern void* table[];

// OrtTable, whose static methods the stand-ins call.
extern jclass listener;

template <class Result, class... Arguments>
Result pass_on(Slot slot, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(earlier[slot])(arguments...);
}

template <class Function>
void stand_in(Slot slot, Function* function) {
  table[slot] = reinterpret_cast<void*>(function);
}

// A static method of the listener, which must exist.
jmethodID listener_method(JNIEnv* env, const char* name, const char* signature);

// A status for what a visit to Java has thrown.
void* status_of(class Visit& java) noexcept;

void stand_in_for_run_options();
void stand_in_for_session_options(JNIEnv* env, jclass session_options);
void stand_in_for_sessions(JNIEnv* env);

// What a model's run gets in place of some run options.
void* options_for_pool(void* run_options);

}  // namespace cudapool
