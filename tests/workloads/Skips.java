/** It calls skipped until the compiler has inlined that. Then it prints a line, and never calls it again. */
public final class Skips {
    static volatile boolean isWarming = true;
    static volatile int sink;

    private Skips() {}

    static void skipped() {
        sink += Runtime.getRuntime().freeMemory() > 0 ? 1 : 0;
    }

    static int work(int seed) {
        for (int round = 0; round < 500; round++) seed = seed * 31 + (seed >>> 7);
        if (isWarming) skipped();
        return seed + 1;
    }

    public static void main(String[] arguments) {
        for (int round = 0; round < 100_000; round++) {
            // Both ways are taken, so the code stays valid afterwards.
            isWarming = round % 16 != 0;
            sink = work(sink);
        }
        isWarming = false;
        System.out.println("ready");
        while (true) sink = work(sink);
    }
}
