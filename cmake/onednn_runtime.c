// Stands between the wheel's oneDNN and the system's C++ runtime. oneDNN names a version of that runtime
// which many systems lack, for this one function. A second runtime in the process would clash with the first.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,misc-use-internal-linkage)
void *__cxa_begin_catch(void *exception);
_Noreturn void _ZSt9terminatev(void); // std::terminate
__attribute__((visibility("default"))) _Noreturn void __cxa_call_terminate(void *exception);

void __cxa_call_terminate(void *exception) {
  if (exception) __cxa_begin_catch(exception);
  _ZSt9terminatev();
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,misc-use-internal-linkage)
