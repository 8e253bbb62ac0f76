// java Client.java PAYLOAD_FILE [VERSION URL]...
// Prints what a new client sees of each server, with a form feed after each.

import java.io.ByteArrayInputStream;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.concurrent.TimeUnit;

public class Client {
    private static byte[] payload;

    public static void main(String[] args) throws Exception {
        payload = Files.readAllBytes(Path.of(args[0]));
        var sized = BodyPublishers.ofByteArray(payload);
        var chunked = BodyPublishers.ofInputStream(() -> new ByteArrayInputStream(payload));
        for (int i = 1; i < args.length; i += 2) {
            var client = HttpClient.newBuilder().version(HttpClient.Version.valueOf(args[i])).proxy(HttpClient.Builder.NO_PROXY).build();
            var server = URI.create(args[i + 1]);
            var spoken = call(client, to(server, "/empty"));
            call(client, to(server, "/stored/a").PUT(sized));
            call(client, to(server, "/stored/a"));
            call(client, to(server, "/stored/b").PUT(chunked).expectContinue(true));
            if (spoken == HttpClient.Version.HTTP_1_1) { // in HTTP/2, Java 17 hangs on such a refusal
                call(client, to(server, "/denied").PUT(sized).expectContinue(true));
            }
            call(client, to(server, "/stored/b"));
            System.out.print('\f');
        }
    }

    private static HttpClient.Version call(HttpClient client, HttpRequest.Builder request) throws Exception {
        var reply = client.sendAsync(request.build(), BodyHandlers.ofByteArray()).get(30, TimeUnit.SECONDS);
        var body = Arrays.equals(reply.body(), payload) ? "the payload" : reply.body().length + " bytes";
        System.out.println(reply.version() + " " + reply.statusCode() + " " + body);
        reply.headers().map().forEach((name, values) -> System.out.println(name + ": " + values));
        return reply.version();
    }

    private static HttpRequest.Builder to(URI server, String path) {
        return HttpRequest.newBuilder(server.resolve(path));
    }
}
