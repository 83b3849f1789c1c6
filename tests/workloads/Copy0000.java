import java.util.function.IntUnaryOperator;

/** Chain loads this again and again, each time with another number in place of the zeros. */
public final class Copy0000 implements IntUnaryOperator {
    static int inner0000(int seed) {
        int[] garbage = new int[seed < 0 ? 64 : 32];
        for (int round = 0; round < 400; round++) garbage[round & 31] += seed * round;
        return garbage[seed & 31];
    }

    static int outer0000(int seed) {
        return inner0000(seed) + 1;
    }

    @Override
    public int applyAsInt(int seed) {
        return outer0000(seed) + 1;
    }
}
