/* The native method of Chain.java, which calls back into Java. */
#include <jni.h>

JNIEXPORT void JNICALL Java_Chain_throughC(JNIEnv *java, jclass chain) {
    jmethodID method = (*java)->GetStaticMethodID(java, chain, "fromC", "(I)I");
    for (jint seed = 0;;) seed = (*java)->CallStaticIntMethod(java, chain, method, seed);
}
