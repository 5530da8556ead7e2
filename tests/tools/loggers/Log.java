// Logs each line of its input, and says when it has: java Log log4j2|logback|jul|jvm
import java.io.*;

public class Log {
    public static void main(String[] arguments) throws IOException {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; System.out.println("logged")) {
            switch (arguments[0]) {
            case "log4j2" -> org.apache.logging.log4j.LogManager.getRootLogger().info(line);
            case "logback" -> org.slf4j.LoggerFactory.getLogger("app").info(line);
            case "jul" -> java.util.logging.Logger.getGlobal().info(line);
            default -> {
                // Under -Xlog:exceptions, this gets a text of ours into the JVM's own log.
                try {
                    throw new Exception(line);
                } catch (Exception expected) {
                }
            }
            }
        }
        // These wait for the compression of the last rotated file.
        if (arguments[0].equals("log4j2"))
            org.apache.logging.log4j.LogManager.shutdown();
        if (arguments[0].equals("logback"))
            ((ch.qos.logback.classic.LoggerContext)org.slf4j.LoggerFactory.getILoggerFactory()).stop();
    }
}
