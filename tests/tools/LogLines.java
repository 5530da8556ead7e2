import java.util.Scanner;
import org.apache.logging.log4j.LogManager;

/** Logs each line of its input with log4j2, and says when it has. */
class LogLines {
    public static void main(String[] arguments) {
        for (Scanner input = new Scanner(System.in); input.hasNextLine(); ) {
            LogManager.getRootLogger().info(input.nextLine());
            System.out.println("logged");
        }
    }
}
