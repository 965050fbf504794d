import java.io.File;
import java.io.IOException;
import java.io.OutputStream;
import java.util.Arrays;

/** Runs a server's main class, and ends with the harness even if that is killed. */
public final class Launcher {
    /** Arguments: the cluster's folder, the main class, then its own. */
    public static void main(String[] args) throws Exception {
        Thread.ofPlatform().daemon().start(() -> {
            try {
                System.in.transferTo(OutputStream.nullOutputStream());
            } catch (IOException e) {
                e.printStackTrace();
            }
            delete(new File(args[0]));
            Runtime.getRuntime().halt(0);
        });
        Object rest = Arrays.copyOfRange(args, 2, args.length);
        Class.forName(args[1]).getMethod("main", String[].class).invoke(null, rest);
    }

    private static void delete(File file) {
        File[] children = file.listFiles();
        if (children != null) {
            Arrays.stream(children).forEach(Launcher::delete);
        }
        file.delete();
    }
}
