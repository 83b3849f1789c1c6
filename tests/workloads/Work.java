import java.util.HashMap;
import java.util.Map;

/** Work SECONDS: fills maps with strings, which keeps the compiler and the collector busy too. */
public final class Work {
    private Work() {}

    static int fill(int size) {
        Map<String, Integer> counts = new HashMap<>();
        for (int index = 0; index < size; index++) {
            counts.merge("key" + index % 5000, 1, Integer::sum);
        }
        return counts.size();
    }

    public static void main(String[] arguments) {
        long end = System.nanoTime() + (long) (Double.parseDouble(arguments[0]) * 1e9);
        long total = 0;
        while (System.nanoTime() < end) {
            total += fill(20_000);
        }
        System.out.println(total);
    }
}
