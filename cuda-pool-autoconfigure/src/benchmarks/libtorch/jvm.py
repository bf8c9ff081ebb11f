"""A JVM inside this process, from JAVA_HOME and CLASSPATH. It uses ctypes, because a linked runtime has no jni.h."""
import os
from ctypes import CDLL, CFUNCTYPE, POINTER, Structure, byref, c_bool, c_char_p, c_int, c_long, c_void_p, cast

JNI_VERSION = 0x10008
FIND_CLASS, EXCEPTION_DESCRIBE, GET_STATIC_METHOD, CALL_STATIC_LONG, EXCEPTION_CHECK = 6, 16, 113, 134, 228


class Option(Structure):
    _fields_ = [("text", c_char_p), ("extra", c_void_p)]


class Arguments(Structure):
    _fields_ = [("version", c_int), ("count", c_int), ("options", POINTER(Option)), ("lenient", c_bool)]


class Jvm:
    """Calls the static methods of one class from the thread that made it. Each takes and returns a long."""

    def __init__(self, class_name):
        # The JVM guards the calling thread's stack at -Xss, and Python needs more than the default.
        texts = [f"-Djava.class.path={os.environ['CLASSPATH']}", "--enable-native-access=ALL-UNNAMED", "-Xrs", "-Xss8m",
                 "-Xms512m", "-Xmx512m", "-XX:+AlwaysPreTouch"]
        options = (Option * len(texts))(*(Option(text.encode()) for text in texts))
        self.env = c_void_p()
        status = CDLL(f"{os.environ['JAVA_HOME']}/lib/server/libjvm.so").JNI_CreateJavaVM(
            byref(c_void_p()), byref(self.env), byref(Arguments(JNI_VERSION, len(texts), options)))
        if status:
            raise RuntimeError(f"The JVM did not start: status {status}")
        self.functions = cast(self.env, POINTER(POINTER(c_void_p)))[0]
        self.type = self.checked(FIND_CLASS, c_void_p, c_char_p(class_name.encode()))

    def raw(self, slot, result, *arguments):
        return CFUNCTYPE(result, c_void_p, *map(type, arguments))(self.functions[slot])(self.env, *arguments)

    def checked(self, slot, result, *arguments):
        value = self.raw(slot, result, *arguments)
        if self.raw(EXCEPTION_CHECK, c_bool):
            self.raw(EXCEPTION_DESCRIBE, None)
            raise RuntimeError("Java threw the exception above")
        return value

    def __call__(self, name, value=0):
        method = self.checked(GET_STATIC_METHOD, c_void_p, c_void_p(self.type), c_char_p(name.encode()),
                              c_char_p(b"(J)J"))
        return self.checked(CALL_STATIC_LONG, c_long, c_void_p(self.type), c_void_p(method), (c_long * 1)(value))
