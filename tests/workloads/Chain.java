import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Paths;
import java.util.function.IntUnaryOperator;

/**
 * Chain MODE: it prints a line once it is warm, and runs until it is killed.
 * With "plain" it spends its time in outer, middle and leaf, and with "virtual" a virtual thread does.
 * With "jni" C code lies between main and outer. With "blocked" main waits in leaf for a monitor.
 * With "deep" it runs below 40 calls.
 * With "churn" it runs copies of Copy0000 that have other numbers, and names its thread after each. "slow-churn" runs each for 1.3 s.
 */
public final class Chain {
    static volatile int sink;
    static final Object LOCK = new Object();
    static boolean blocks;

    private Chain() {}

    static int leaf(int seed) {
        if (blocks) {
            synchronized (LOCK) {
                seed++;
            }
        }
        for (int round = 0; round < 20_000; round++) seed = seed * 31 + (seed >>> 7); // the hot loop
        return seed;
    }

    static int middle(int seed) {
        return leaf(seed) + 1; // the call of leaf
    }

    static int outer(int seed) {
        IntUnaryOperator step = value -> middle(value);
        return step.applyAsInt(seed) + 1;
    }

    static native void throughC();

    /** C calls this. It runs for long enough that the call itself takes next to none of the time. */
    static int fromC(int seed) {
        for (int round = 0; round < 20; round++) seed = outer(seed);
        return seed;
    }

    static int descend(int depth, int seed) {
        return depth == 0 ? leaf(seed) : descend(depth - 1, seed) + 1;
    }

    static void ready() {
        for (long end = System.nanoTime() + 700_000_000; System.nanoTime() < end; ) sink = outer(sink);
        System.out.println("ready");
    }

    static void spin() {
        while (true) sink = outer(sink);
    }

    static void deep() {
        while (true) sink = descend(37, sink);
    }

    static void runCopy(String template, int count, long milliseconds) throws Exception {
        String number = String.valueOf(1000 + count % 9000);
        byte[] bytes = template.replace("0000", number).getBytes(StandardCharsets.ISO_8859_1);
        Thread.currentThread().setName("copy" + number);
        Class<?> copy = new ClassLoader() {
            Class<?> define() {
                return defineClass(null, bytes, 0, bytes.length);
            }
        }.define();
        IntUnaryOperator work = (IntUnaryOperator) copy.getConstructor().newInstance();
        // The last rounds take a branch that the compiler has left out.
        for (int round = 0; round < 3000 * (1 + count % 8); round++) sink = work.applyAsInt(round);
        for (int round = 0; round < 300; round++) sink = work.applyAsInt(-round);
        for (long until = System.currentTimeMillis() + milliseconds; System.currentTimeMillis() < until; ) sink = work.applyAsInt(1);
    }

    static void churn(long milliseconds) throws Exception {
        String template;
        try (InputStream input = Chain.class.getResourceAsStream("Copy0000.class")) {
            template = new String(input.readAllBytes(), StandardCharsets.ISO_8859_1);
        }
        for (int count = 0; ; count++) {
            runCopy(template, count, milliseconds);
            if (count % 2 == 0 || milliseconds > 0) System.gc();
        }
    }

    public static void main(String[] arguments) throws Exception {
        ready();
        switch (arguments[0]) {
            case "virtual":
                Runnable spin = Chain::spin;
                ((Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, spin)).join();
                break;
            case "jni":
                System.load(Paths.get("libthrough.so").toAbsolutePath().toString());
                throughC();
                break;
            case "blocked":
                blocks = true;
                synchronized (LOCK) {
                    Thread waiter = new Thread(Chain::spin, "waiter");
                    waiter.start();
                    waiter.join();
                }
                break;
            case "deep":
                deep();
                break;
            case "churn":
                churn(0);
                break;
            case "slow-churn":
                churn(1300);
                break;
            default:
                spin();
        }
    }
}
