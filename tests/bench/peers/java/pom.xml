<!-- Only resolved, never built. The runner sets rocketmq.version. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>rmq</groupId>
  <artifactId>java-peer</artifactId>
  <version>0</version>

  <prerequisites>
    <maven>3.10.0</maven>
  </prerequisites>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-client</artifactId>
      <version>${rocketmq.version}</version>
    </dependency>
  </dependencies>
</project>
